//! The server serves HTTPS with a certificate that can be renewed, and a new home refuses plain HTTP beyond loopback.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use purser_harness::Server;
use rcgen::{Certificate, CertificateParams, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::demo_home::{Demo, REFUND, assert_refused, reply_of, text, wait_for_log, wait_until};
use crate::raw_http::request;

const SETTING: &str = "[server]\ntls = { cert = \"live/cert.pem\", key = \"live/key.pem\" }";
const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];
const SERVE_EVERYWHERE: [&str; 3] = ["serve", "--listen", "0.0.0.0:0"];
const HEALTH: &str = "GET /healthz HTTP/1.1";
const DOMAIN: &str = "purser.example";

/// A self-signed certificate for [`DOMAIN`], and its key.
struct Pair {
    cert: Certificate,
    key: KeyPair,
}

impl Pair {
    fn expiring_in(days: i64) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let end = Duration::from_secs(now.saturating_add_signed(days * 86_400));
        let mut params = CertificateParams::new(vec![DOMAIN.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + end;
        let key = KeyPair::generate().unwrap();
        Self { cert: params.self_signed(&key).unwrap(), key }
    }

    fn install(&self, demo: &Demo, version: &str) {
        install(demo, version, &self.cert.pem(), &self.key.serialize_pem());
    }

    /// Sends a request to the server's loopback address, as a client that trusts this certificate alone.
    /// `head` lacks its last line break. Returns the whole response.
    fn send(&self, server: &Server, head: &str, body: &str) -> io::Result<String> {
        let mut roots = RootCertStore::empty();
        roots.add(self.cert.der().clone()).unwrap();
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let client = ClientConnection::new(Arc::new(config), DOMAIN.try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(client, TcpStream::connect(server.address)?);
        let length = body.len();
        let message = format!(
            "{head}\r\nHost: {DOMAIN}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(message.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    fn is_served_by(&self, server: &Server) -> bool {
        self.send(server, HEALTH, "").is_ok_and(|response| response.starts_with("HTTP/1.1 200"))
    }
}

/// Writes a new folder and swaps the link `live` to it, as Kubernetes does.
fn install(demo: &Demo, version: &str, cert: &str, key: &str) {
    let folder = demo.scratch_path(version);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("cert.pem"), cert).unwrap();
    fs::write(folder.join("key.pem"), key).unwrap();
    symlink(folder, demo.root().join("next")).unwrap();
    fs::rename(demo.root().join("next"), demo.root().join("live")).unwrap();
}

#[test]
fn https_is_served_under_the_certificates_name_and_only_a_usable_renewal_replaces_it() {
    let demo = Demo::new();
    let first = Pair::expiring_in(90);
    first.install(&demo, "first");
    demo.configure(SETTING);
    let mut server = Server::start(demo.command(None, &SERVE)).unwrap();
    let mut silent = TcpStream::connect(server.address).unwrap();
    let base = format!("https://{DOMAIN}:{}", server.address.port());
    wait_for_log(&server, &format!("listening on {base}/mcp"));
    wait_until("the server is ready", || {
        first.send(&server, "GET /readyz HTTP/1.1", "").unwrap().starts_with("HTTP/1.1 200")
    });

    let head = format!(
        "POST /mcp HTTP/1.1\r\nContent-Type: application/json\r\nAuthorization: Bearer {}",
        demo.mcp_token("acme/finance")
    );
    let steps = json!([{"capability": REFUND, "args": demo.refund_args(700_000)}]);
    let call = request("tools/call", &json!({"name": "execute", "arguments": {"steps": steps}}));
    let response = first.send(&server, &head, &call).unwrap();
    let mut body: serde_json::Value =
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    let reply = reply_of(body["result"].take());
    assert!(text(&reply["approval"]["url"]).starts_with(&format!("{base}/console/")), "{reply}");
    let link = demo.purser(&["console", "acme/approver", "--no-browser"]);
    assert!(link.starts_with(&format!("{base}/console/")), "{link}");
    let console = first.send(&server, "GET /console/sign-in HTTP/1.1", "").unwrap();
    assert!(console.starts_with("HTTP/1.1 200"), "{console}");
    let (status, message) = server.get("/healthz").unwrap();
    assert!(status == 400 && message.contains("https://"), "{message}");

    let second = Pair::expiring_in(5);
    let expired = Pair::expiring_in(-1);
    let second_cert = second.cert.pem();
    for (cert, key, logged) in [
        (second_cert.clone(), &first.key, "does not belong"),
        (format!("{second_cert}{}", &second_cert[..100]), &second.key, "partly written"),
        (expired.cert.pem(), &expired.key, "expired at"),
    ] {
        install(&demo, &logged.replace(' ', "-"), &cert, &key.serialize_pem());
        wait_for_log(&server, logged);
        assert!(first.is_served_by(&server), "{logged}");
    }
    second.install(&demo, "second");
    wait_for_log(&server, "the new certificate is in force");
    assert!(second.is_served_by(&server) && !first.is_served_by(&server));
    assert!(demo.purser(&["doctor"]).contains("expires at"));

    // A client that never begins its handshake does not delay shutdown.
    assert!(server.stop().unwrap().success());
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_server_does_not_start_with_unusable_files_or_in_the_clear_beyond_loopback() {
    let demo = Demo::empty();
    demo.purser(&["init"]);
    let plain = demo.read("purser.toml");
    let configure = |toml: &str| demo.write("purser.toml", &format!("{plain}\n{toml}\n"));
    let start = |flags: &[&str]| {
        Server::start(demo.command(None, &[&SERVE_EVERYWHERE[..], flags].concat())).unwrap()
    };
    demo.assert_refuses(&SERVE_EVERYWHERE, "--behind-proxy");
    assert_eq!(start(&["--behind-proxy"]).status_of("/healthz").unwrap(), 200);
    for setting in ["behind_proxy = true", "public_url = \"https://purser.example\""] {
        configure(&format!("[server]\n{setting}"));
        assert_eq!(start(&[]).status_of("/healthz").unwrap(), 200);
    }

    configure("[server]\nlisten = \"0.0.0.0:0\"\npublic_url = \"http://purser.example\"");
    let backup = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &backup]);
    let restored = Demo::empty();
    restored.purser(&["restore", &backup]);
    assert_refused(&restored.run(None, &["serve"]).unwrap(), "in the clear");
    // Release 0.1.0 did not make this file.
    fs::remove_file(demo.root().join("data/keys/tls.required")).unwrap();
    assert_eq!(start(&[]).status_of("/healthz").unwrap(), 200);
    assert!(demo.run(None, &["doctor"]).unwrap().stdout.contains("0.1.0"));

    configure(SETTING);
    demo.assert_refuses(&SERVE, "which server.tls.cert names");
    let pair = Pair::expiring_in(90);
    let cert = pair.cert.pem();
    let key = pair.key.serialize_pem();
    for (cert, key, cause) in
        [(&key, &cert, "has no certificate"), (&cert, &cert, "has no private key")]
    {
        install(&demo, &cause.replace(' ', "-"), cert, key);
        demo.assert_refuses(&SERVE, cause);
    }
    pair.install(&demo, "valid");
    assert!(pair.is_served_by(&start(&[])));
    configure(&format!("{SETTING}\npublic_url = \"http://purser.example\""));
    demo.assert_refuses(&SERVE, "must begin with https://");
}
