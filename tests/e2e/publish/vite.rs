//! Vite's hot module replacement through a published port.

use super::start_published;
use crate::support::{RunCommand, TestEnvironment};

/// Does what a browser does: loads the page and its module, and waits on the WebSocket for the update to an edit.
const CLIENT: &str = r#"
import { writeFileSync } from "node:fs";
const host = `localhost:${process.argv[1]}`;
const fetchText = async (path) => (await fetch(`http://${host}${path}`)).text();
await fetchText("/");
await fetchText("/main.js");
const socket = new WebSocket(`ws://${host}/`, "vite-hmr");
socket.onclose = () => process.exit(1);
socket.onmessage = async ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "connected") {
        writeFileSync("main.js", "document.title = 'second'; import.meta.hot.accept();");
    } else if (message.type === "update") {
        console.log(await fetchText(`${message.updates[0].path}?t=${message.updates[0].timestamp}`));
        process.exit(0);
    }
};
"#;

#[test]
#[ignore = "needs node and vite"]
fn an_edit_reaches_the_client_over_vites_websocket() {
    let env = TestEnvironment::autonomous();
    let installation = env.run_on_host("realpath \"$(command -v vite)\"").assert_ok().stdout;
    let (modules, _) = installation.split_once("/vite/").unwrap();
    env.write_policy(&format!("extends = 'autonomous'\nfilesystem.read = ['{modules}']"));
    env.write_file("index.html", "<script type='module' src='/main.js'></script>");
    env.write_file("main.js", "document.title = 'first'; import.meta.hot.accept();");
    let (_server, port) = start_published(&env, &format!("node {} --port 8000", installation.trim()), "Local");
    let mut client = env.build_command("node", &["--input-type=module", "-e", CLIENT, &port.to_string()]);
    client.run().assert_ok().assert_in_stdout("second");
}
