// The one plugin that OpenCode loads. It passes each hook on to plugin_host.js.
// Baton puts a line that defines `settings` before this text.
import { spawn, spawnSync } from "node:child_process"

// OpenCode imports the worktree's plugins whatever its settings say, so give it empty ones.
Bun.plugin({
  name: "empty",
  setup: (build) => {
    const filter = new RegExp(settings.emptied)
    build.onLoad({ filter }, () => ({ contents: "", loader: "js" }))
  },
})

const TIMEOUT = 600_000
// Each call starts a process, so events that come many times in a turn are not passed on.
const EVENTS = /^(session\.(created|idle|error|compacted)|file\.edited|todo\.updated)$/

function start([program, ...words], call) {
  return new Promise((resolve) => {
    const child = spawn(program, words, { timeout: TIMEOUT })
    const done = { stdout: "", stderr: "" }
    for (const name in done) child[name].setEncoding("utf8").on("data", (text) => (done[name] += text))
    child.on("error", (error) => resolve({ status: 1, stderr: error.message }))
    child.on("close", (status) => resolve({ ...done, status }))
    child.stdin.on("error", () => {}).end(JSON.stringify(call))
  })
}

async function forward(name, input, output) {
  const isGuard = name === "tool.execute.before"
  const call = { name, input, output }
  if (isGuard) Object.assign(call, { tool_name: input.tool, tool_input: output.args, tool_use_id: input.callID })
  const done = await start(isGuard ? settings.guard : settings.other, call)
  if (done.status !== 0) {
    if (isGuard) throw new Error(done.stderr.trim() || "A plugin blocked this call.")
    return
  }
  const changed = JSON.parse(done.stdout.trim().split("\n").at(-1)).output
  // OpenCode keeps using the objects that it passed.
  for (const [key, value] of Object.entries(changed ?? {})) {
    const old = output[key]
    if (JSON.stringify(old) === JSON.stringify(value)) continue
    if (Array.isArray(old) && Array.isArray(value)) old.splice(0, old.length, ...value)
    else if (old && typeof old === "object") Object.assign(old, value)
    else output[key] = value
  }
}

function onEvent(input) {
  if (!EVENTS.test(input.event.type)) return
  // OpenCode would exit without waiting for it.
  const [program, ...words] = settings.other
  spawnSync(program, words, { input: JSON.stringify({ name: "event", input }), timeout: TIMEOUT })
}

export const ProjectPlugins = async () =>
  Object.fromEntries(
    settings.names.map((name) => [name, name === "event" ? onEvent : (...both) => forward(name, ...both)]),
  )
