import { chidori, run } from "chidori:agent";

run(async ({ case: chosen, count, key, url }) => {
  if (chosen === "actor") {
    return await chidori.actors.send("parent", "done", (await chidori.receive("job")).payload);
  }
  if (chosen === "detached") return (await chidori.signal("job")).payload;
  const conversation = chidori.conversation();

  async function child(kind: "actors" | "agents", role: string, name: string) {
    await chidori[kind].spawn("calls.ts", { case: role }, { name });
    const found = (await chidori[kind].lookup(name))!;
    await found.status();
    await found.send("job", 1);
    if (role === "actor") await chidori.receive("done");
    await found.join();
    await found.stop();
  }

  const cases: Record<string, (number: number) => Promise<unknown>> = {
    log: (number) => chidori.log("line", { number }),
    mark: (number) => chidori.mark("here", number),
    step: (number) => chidori.step("square", () => number * number),
    prompt: (number) => chidori.prompt(`Question ${number}`),
    conversation: (number) => conversation.say(`Question ${number}`),
    respond: (number) => chidori.context().user(`Question ${number}`).respond(),
    input: () => chidori.input("Go on?"),
    signal: () => chidori.signal("go"),
    signal_any: () => chidori.signal(["go", "stop"]),
    poll_signal: () => chidori.pollSignal("go"),
    http: () => fetch(url),
    "mcp tool": (number) => chidori.tool("add", { a: number, b: 1 }),
    "mcp prompt": (number) => chidori.prompt(`Question ${number}`, { tools: ["add"] }),
    async memory(number) {
      await chidori.memory.set(`${number}`, number, { namespace: key });
      await chidori.memory.get(`${number}`, { namespace: key });
    },
    async workspace(number) {
      await chidori.workspace.write(`${key}/${number}.txt`, "text");
      await chidori.workspace.read(`${key}/${number}.txt`);
    },
    template: (number) => chidori.template("{{ number }}", { number }),
    async app_data(number) {
      const { query, write } = chidori.appData;
      if (!number) await write(`CREATE TABLE '${key}' (number INTEGER PRIMARY KEY)`);
      await write(`INSERT INTO '${key}' VALUES (?)`, [number]);
      await query(`SELECT * FROM '${key}' WHERE number = ?`, [number]);
    },
    call_agent: () => chidori.callAgent("calls.ts", {}),
    branch: () => chidori.branch([{ source: "calls.ts", input: {} }]),
    compensation: () => chidori.compensation.register("undo", "calls.ts"),
    actors: (number) => child("actors", "actor", `${key}-${number}`),
    agents: (number) => child("agents", "detached", `${key}-${number}`),
  };
  if (!chosen) return Object.keys(cases);
  for (let number = 0; number < count; number++) await cases[chosen](number);
  if (chosen === "memory") await chidori.memory.list({ namespace: key });
});
