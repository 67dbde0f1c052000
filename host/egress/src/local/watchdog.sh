# Ends a local MCP server and all that it has started, once stdin is closed. See watchdog.rs.
# $1 is the server's mark.

# The server's group may be sent these, as when a server reads the terminal.
trap '' HUP INT TERM TSTP TTIN TTOU
mark=$1

# Sends the signal $1 to each process that has the mark. Fails if there is none.
signal_marked() {
    # Another system has no such /proc, and that of another PID namespace has other processes' numbers.
    [ -r /proc/self/stat ] && read -r own _ </proc/self/stat && [ "$own" = $$ ] || return
    marked=$(grep -ls "^Max file locks  *$mark " /proc/[0-9]*/limits)
    [ -n "$marked" ] || return
    for limits in $marked; do
        folder=${limits%/limits}
        kill -s "$1" "${folder#/proc/}"
    done
    return 0
}

read -r _
signal_marked TERM || kill -s TERM 0
sleep 1
# A process may fork between being found and being killed.
for _ in 1 2 3 4 5; do
    signal_marked KILL || break
done
kill -s KILL 0
