#!/usr/bin/env bash
# An MCP server whose tools simulate faults. With the argument "stateless" it supports only revision 2026-07-28.
long_name=$(printf 'x%.0s' {1..70})
call_count=0
extra_tool=

send_result() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
send_text() { send_result "{\"resultType\":\"complete\",\"content\":[{\"type\":\"text\",\"text\":\"$1\"}],\"isError\":${2-false}}"; }
notify() { echo "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/$1\"}"; }
send_tools() {
    local list
    list=$(printf '{"name":"%s","inputSchema":{}},' "${@:2}")
    send_result "{\"resultType\":\"complete\",\"ttlMs\":0,\"cacheScope\":\"private\",$1\"tools\":[${list%,}]}"
}

handle_call() {
    call_count=$((call_count + 1))
    case $1 in
    count) send_text "call $call_count" ;;
    env) send_text "TOKEN=$TOKEN OTHER=$OTHER in $PWD with $(echo ~/*)" ;;
    write) if touch "$WORKSPACE/written"; then send_text written; else send_text refused true; fi ;;
    grow) extra_tool=extra && notify tools/list_changed && send_text grown ;;
    hang)
        trap 'sleep 0.2; touch "$WORKSPACE/late"' TERM
        touch "$WORKSPACE/hanging"
        sleep 600
        ;;
    crash) echo "bad token $TOKEN" >&2 && exit 3 ;;
    notifications) yes "$(notify progress)" ;;
    stdout) tr '\0' x </dev/zero ;;
    stderr) yes >&2 ;;
    huge) send_text "$(head -c 5000000 /dev/zero | tr '\0' x)" ;;
    *) send_text "this is $1" ;;
    esac
}

echo "A banner that is not JSON"
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    id=${BASH_REMATCH[1]}
    case $1$line in
    stateless*'"initialize"'*) echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"No\"}}" ;;
    stateless*server/discover*)
        send_result '{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}'
        ;;
    *'"initialize"'*)
        send_result '{"protocolVersion":"2024-11-05","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}'
        ;;
    *'"cursor"'*) send_tools '' a.b a_b "$long_name" $extra_tool ;;
    *tools/list*) send_tools '"nextCursor":"2",' count env write grow hang crash notifications stdout stderr huge ;;
    *tools/call*) [[ ${line//'"name":"paddock"'/} =~ \"name\":\"([^\"]*)\" ]] && handle_call "${BASH_REMATCH[1]}" ;;
    esac
done
