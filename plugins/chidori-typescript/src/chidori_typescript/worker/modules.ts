// Serves the agent's modules from the text that the engine sent, so that a run can resume on its
// recorded source and the process needs no access to the project.

import { Buffer } from "node:buffer";
import { registerHooks, stripTypeScriptTypes } from "node:module";
import { builtin, isPatched } from "./builtins.ts";
import { chidoriError, messageOf } from "./failures.ts";
import { nameOf, program, urlOf } from "./project.ts";

const API = import.meta.resolve("../api/agent.ts");
const ROOT = "chidori:root";
const LINKED = "chidori:linked";
const PATH = /^(\.\.?(\/|$)|\/|(?!node:|npm:)[a-z]+:)/;

/** Whether every static import has been read, so that the agent's top level has begun. */
export let linked = false;
let refusal: Error | undefined;

export function importAgent(): Promise<{ entry: Record<string, unknown> }> {
  process.getBuiltinModule = builtin;
  registerHooks({
    resolve(specifier, context, next) {
      const url = resolve(specifier, context.parentURL, context.conditions.includes("require"));
      if (url) return { url, shortCircuit: true };
      const found = next(specifier, context), importer = nameOf(context.parentURL);
      // Deno takes the name of a package that it cannot find for a file's.
      const asFile = URL.parse(specifier, context.parentURL)?.href;
      if (importer && found.url.startsWith("file:") && found.url === asFile) {
        refuse(missingPackage(importer, specifier));
      }
      return found;
    },
  });
  const serving = registerHooks({
    load(url, context, next) {
      const asData = context.importAttributes?.type === "json";
      const source = sourceOf(url, asData), format = asData ? "json" : "module";
      return source === undefined ? next(url, context) : { source, format, shortCircuit: true };
    },
  });
  addEventListener(LINKED, () => {
    linked = true;
    // Under a load hook, Deno cannot `require` JSON or an ES module.
    serving.deregister();
  });
  return import(ROOT).catch((error) => Promise.reject(linked ? error : refusal ?? error));
}

/** Deno turns what a hook throws into a TypeError, so the original is kept. */
function refuse(message: string, origin = ""): never {
  throw refusal = chidoriError("SourceError", message, origin);
}

function resolve(specifier: string, parent: string | undefined, required: boolean): string | void {
  const importer = nameOf(parent);
  if (importer !== undefined && linked && !required) {
    const remedy = `Write \`import ... from "${specifier}"\` at the top of the file.`;
    refuse(`${importer} uses a dynamic import. ${remedy}`);
  }
  if (specifier === "chidori:agent") return API;
  if (specifier === ROOT || parent === ROOT) return specifier;
  if (isPatched(specifier)) builtin(specifier);
  if (importer === undefined || !PATH.test(specifier)) return;
  const found = program.links[importer][specifier];
  if (found) return urlOf(found);
  refuse(
    `${importer} imports ${specifier}, which is not there. An agent can import the project's ` +
      ".ts, .js and .json files by relative path, packages in node_modules, and node: modules.",
  );
}

function missingPackage(importer: string, specifier: string): string {
  const remedy = specifier === "chidori"
    ? 'The API is in "chidori:agent".'
    : "Install it with npm, or start a file's path with `./`.";
  return `${importer} imports ${specifier}, which is not in node_modules. ${remedy}`;
}

function sourceOf(url: string, asData: boolean): string | undefined {
  if (url === LINKED) return `dispatchEvent(new Event("${LINKED}"));`;
  if (url === ROOT) {
    return `import "${LINKED}"; export * as entry from ${JSON.stringify(urlOf(program.entry))};`;
  }
  const name = nameOf(url);
  if (name === undefined) return undefined;
  const text = program.files[name];
  if (!name.endsWith(".json")) return compile(text, url);
  try {
    JSON.parse(text);
  } catch (error) {
    refuse(`${name} is not JSON: ${messageOf(error)}`);
  }
  // As in tsc, `with { type: "json" }` may be left out.
  return asData ? text : `export default JSON.parse(${JSON.stringify(text)});`;
}

export function compile(text: string, url: string): string {
  let code;
  try {
    code = stripTypeScriptTypes(text, { mode: "transform", sourceMap: true });
  } catch (error) {
    const report = messageOf(error), line = report.match(/:(\d+):\d+$/)?.[1] ?? 1;
    refuse(`${nameOf(url)}:${line}: ${report.split("\n")[0]}`, `\n    at ${url}:${line}:1`);
  }
  // The map names a placeholder, which stack traces would show in place of the file.
  const start = code.lastIndexOf("base64,") + "base64,".length;
  const map = JSON.parse(Buffer.from(code.slice(start), "base64").toString());
  const named = JSON.stringify({ ...map, sources: [url], sourcesContent: undefined });
  return code.slice(0, start) + Buffer.from(named).toString("base64");
}
