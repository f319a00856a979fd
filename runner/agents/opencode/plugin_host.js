// Makes one call to a project's OpenCode plugins, in a process of its own that has no model key.
// Standard input has the call. The last line of standard output has the answer.
import { resolve } from "node:path"

const call = await Bun.stdin.json()
const anything = new Proxy(() => {}, {
  get: (_, key) => (key === "then" ? undefined : anything),
  apply: () => anything,
})
// OpenCode would install this library. Plugins use it only to define tools, which stay off.
Bun.plugin({
  name: "library",
  setup: (build) => {
    for (const name of ["@opencode-ai/plugin", "@opencode-ai/plugin/tool"])
      build.module(name, () => ({ exports: { tool: anything }, loader: "object" }))
  },
})

const root = process.cwd()
// The real client could read the key from OpenCode's configuration.
const context = { directory: root, worktree: root, project: { worktree: root }, client: anything, $: Bun.$ }
const answer = { names: [], output: call.output }
for (const [path, options] of JSON.parse(process.argv[2])) {
  const plugins = []
  try {
    const module = await import(resolve(path))
    const starts = module.default?.server ? [module.default.server] : Object.values(module)
    for (const start of new Set(starts))
      if (typeof start === "function") plugins.push((await start(context, options ?? undefined)) ?? {})
  } catch (error) {
    console.error(`${path}: ${error?.message ?? error}`)
    process.exit(127)
  }
  for (const plugin of plugins) {
    answer.names.push(...Object.keys(plugin))
    try {
      await plugin[call.name]?.(call.input, call.output)
    } catch (error) {
      console.error(error?.message ?? error)
      process.exit(call.name === "tool.execute.before" ? 2 : 1)
    }
  }
}
await Bun.write(Bun.stdout, `\n${JSON.stringify(answer)}\n`)
process.exit(0)
