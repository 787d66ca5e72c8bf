// Passes opencode's tool calls to Counterfoil, and gives it the server with `recall`.
// `counterfoil setup` writes this file, and `counterfoil setup --remove` takes it away.
import { spawn, spawnSync } from "node:child_process"
import { existsSync } from "node:fs"
import { homedir } from "node:os"

const SCOPE = "@SCOPE@"
const LAUNCHER = `${homedir()}/.counterfoil/launcher`
const WAIT_MS = 20_000 // the launcher gives up sooner by itself

export const Counterfoil = async ({ client, directory }) => {
  if (!existsSync(LAUNCHER)) return {}
  const command = [LAUNCHER, ["hook", "opencode", SCOPE]]
  const options = { cwd: directory, timeout: WAIT_MS, stdio: ["pipe", "pipe", "ignore"] }
  const roots = new Map() // the conversation of each session, which is another if it is a sub-agent's
  const briefings = new Map()

  async function findRoot(session) {
    if (!roots.has(session)) {
      const found = (await client.session.get({ path: { id: session } }).catch(() => {}))?.data
      if (found) roots.set(session, found.parentID ? await findRoot(found.parentID) : session)
    }
    return roots.get(session) ?? session
  }

  const encoded = (name, session, input, output) =>
    JSON.stringify({
      hook_event_name: name,
      session_id: session,
      parent_id: roots.get(session) === session ? undefined : roots.get(session),
      cwd: directory,
      input,
      output,
    })

  // Whatever goes wrong, the answer is empty and the call goes on.
  async function ask(name, input, output) {
    try {
      const session = input.sessionID
      await findRoot(session)
      const child = spawn(...command, options)
      const pieces = []
      await new Promise((resolve, reject) => {
        child.on("close", resolve).on("error", reject)
        child.stdout.on("data", (piece) => pieces.push(piece))
        child.stdin.on("error", () => {}).end(encoded(name, session, input, output))
      })
      const answer = JSON.parse(Buffer.concat(pieces).toString() || "{}")
      const toast = { title: "Counterfoil", message: answer.notice, variant: "info" }
      if (answer.notice) client.tui.showToast({ body: toast }).catch(() => {})
      return answer
    } catch {
      return {}
    }
  }

  // opencode does not wait for those who listen to its events, and `opencode run` exits at once after the last.
  function tell(name, input) {
    try {
      if (input.sessionID) spawnSync(...command, { ...options, input: encoded(name, input.sessionID, input) })
    } catch {}
  }

  // Paused, the launcher only marks the conversation, so that its log is not brought in later.
  if (!["", "0"].includes(process.env.COUNTERFOIL_OFF ?? "")) {
    return { "chat.message": async (input) => void (await ask("chat.message", input)) }
  }

  return {
    async config(config) {
      config.mcp ??= {}
      config.mcp.counterfoil ??= { type: "local", command: [LAUNCHER, "mcp", "opencode"] }
    },

    async "chat.message"(input, output) {
      const { context } = await ask("chat.message", input, output)
      if (!context) return
      // Parts are sorted by their ids, so this one's goes on from the last.
      const id = `${output.parts.at(-1)?.id ?? `prt_${output.message.id}`}cf`
      const where = { sessionID: input.sessionID, messageID: output.message.id }
      output.parts.push({ id, ...where, type: "text", text: context, synthetic: true })
    },

    async "tool.execute.before"(input, output) {
      const { deny } = await ask("tool.execute.before", input, output)
      if (deny) throw new Error(deny)
    },

    async "tool.execute.after"(input, output) {
      const { result, context } = await ask("tool.execute.after", input, output)
      if (typeof output?.output === "string") {
        if (result) output.output = result
        if (context) output.output += `\n\n${context}`
      } else if (Array.isArray(output?.content)) {
        const text = (text) => ({ type: "text", text })
        if (result) output.content = [text(result), ...output.content.filter((block) => block.type === "image")]
        if (context) output.content.push(text(context))
      }
    },

    async "experimental.session.compacting"(input, output) {
      const { context } = await ask("experimental.session.compacting", input, output)
      briefings.set(input.sessionID, context) // not for the summary, which may drop it
    },

    async "experimental.chat.system.transform"(input, output) {
      if (briefings.get(input.sessionID)) output.system.push(briefings.get(input.sessionID))
    },

    async event({ event: { type, properties } }) {
      if (["permission.asked", "session.idle", "session.error"].includes(type)) tell(type, properties)
      const part = type === "message.part.updated" && properties.part
      if (part?.type === "tool" && part.state?.status === "error") tell("tool.error", part)
    },
  }
}
