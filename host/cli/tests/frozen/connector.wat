;; The core of connector.wasm, a component built against purser:connector@1.0.0 that uses each of its
;; imports and exports. NEVER BUILD IT AGAIN: it stands for what users have built, and every later host
;; must load it as it is. For a later WIT, add another. It was made with
;;
;;   jco parse connector.wat -o core.wasm
;;   jco embed core.wasm --wit wit -o embedded.wasm
;;   jco new embedded.wasm -o connector.wasm
;;
;; Tests also write other manifests over its own, which is padded for that.
(module
  (import "purser:connector/sql@1.0.0" "query" (func $query (param i32 i32 i32 i32 i32)))
  (import "purser:connector/sql@1.0.0" "execute" (func $execute (param i32 i32 i32 i32 i32)))
  (import "purser:connector/sql@1.0.0" "execute-script" (func $script (param i32 i32 i32)))
  (import "purser:connector/config@1.0.0" "get" (func $setting (param i32 i32 i32)))
  (import "purser:connector/log@1.0.0" "write" (func $log (param i32 i32 i32)))

  ;; An export's result is at 0, and an import's at 512. Both start as zeros.
  (memory (export "memory") 2)
  (global $free (mut i32) (i32.const 4096))
  (data (i32.const 1024) "CREATE TABLE IF NOT EXISTS marks (n INTEGER)")
  (data (i32.const 1088) "INSERT INTO marks VALUES (1)")
  (data (i32.const 1152) "SELECT count(*) FROM marks")
  (data (i32.const 1216) "answer")
  (data (i32.const 2048)
    "{\"manifest_version\":1,\"version\":\"1.0.0\",\"summary\":\"Built against the first WIT\","
    "\"access\":{\"storage\":true},\"capabilities\":[{\"name\":\"look\",\"summary\":\"Gives the se"
    "tting answer, or else its arguments.\",\"risk\":\"read\",\"scopes\":[\"read\"],\"args_sche"
    "ma\":{\"type\":\"object\",\"properties\":{\"text\":{\"type\":\"string\"}}},\"untrusted\":[\"/tex"
    "t\"],\"examples\":[{\"args\":{}}]},{\"name\":\"mark\",\"summary\":\"Adds a row.\",\"risk\":\"fin"
    "ancial\",\"scopes\":[\"write\",\"pay\"],\"args_schema\":{\"type\":\"object\",\"properties\":{\"a"
    "\":{\"type\":\"integer\"},\"b\":{\"type\":\"integer\"}}},\"effect\":{\"fields\":[\"a\",\"b\"]},\"exa"
    "mples\":[{\"args\":{\"a\":1}}]}]}                                                    "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                "
    "                                                                                ")

  (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
    (global.get $free)
    (global.set $free
      (i32.and (i32.add (global.get $free) (i32.add (local.get $size) (i32.const 7))) (i32.const -8))))

  (func $text (param $at i32) (param $start i32) (param $length i32)
    (i32.store (local.get $at) (local.get $start))
    (i32.store offset=4 (local.get $at) (local.get $length)))

  ;; It never returns if the manifest begins with "!".
  (func (export "purser:connector/handler@1.0.0#describe") (result i32)
    (loop $again (br_if $again (i32.eq (i32.load8_u (i32.const 2048)) (i32.const 33))))
    (call $text (i32.const 0) (i32.const 2048) (i32.const 1440))
    (i32.const 0))

  (func (export "purser:connector/handler@1.0.0#migrate") (result i32)
    (call $script (i32.const 1024) (i32.const 44) (i32.const 512))
    (i32.const 0))

  ;; No facts.
  (func (export "purser:connector/handler@1.0.0#prepare")
    (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i64) (result i32)
    (i32.const 0))

  ;; It logs its arguments, and a write adds a row. The result is the setting, or else the arguments.
  (func (export "purser:connector/handler@1.0.0#invoke") (param $call i32) (result i32)
    (call $log (i32.const 1) (i32.load offset=20 (local.get $call)) (i32.load offset=24 (local.get $call)))
    (if (i32.load8_u offset=56 (local.get $call))
      (then (call $execute (i32.const 1088) (i32.const 28) (i32.const 0) (i32.const 0) (i32.const 512)))
      (else (call $query (i32.const 1152) (i32.const 26) (i32.const 0) (i32.const 0) (i32.const 512))))
    (call $setting (i32.const 1216) (i32.const 6) (i32.const 512))
    (if (i32.load8_u (i32.const 512))
      (then (call $text (i32.const 8) (i32.load (i32.const 516)) (i32.load (i32.const 520))))
      (else (call $text (i32.const 8) (i32.load offset=20 (local.get $call)) (i32.load offset=24 (local.get $call)))))
    (i32.const 0))

  ;; Absent.
  (func (export "purser:connector/handler@1.0.0#reconcile") (param i32) (result i32)
    (i32.store8 (i32.const 0) (i32.const 3))
    (i32.const 0))

  (func (export "purser:connector/handler@1.0.0#import-manifest") (param i32 i32 i32 i32 i32) (result i32)
    (call $text (i32.const 8) (i32.const 2048) (i32.const 1440))
    (i32.const 0)))
