// A server on the official TypeScript SDK whose tool posts to a URL, and catches nothing.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "refunds", version: "1" });

server.registerTool("refund", { inputSchema: { url: z.string() } }, async ({ url }) => {
  const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(500) });
  return { content: [{ type: "text", text: await response.text() }] };
});

await server.connect(new StdioServerTransport());
