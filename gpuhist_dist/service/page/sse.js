// Reads server-sent events, since EventSource cannot send a token.

// Yields the events of each piece of the response, as it arrives.
export async function* batchesOfEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    yield blocks
      .map((block) => /^(?:id: (\d+)\n)?event: (\w+)\ndata: ([^\n]*)$/.exec(block))
      .filter(Boolean)
      .map(([, id, kind, text]) => {
        const data = JSON.parse(text);
        return { kind, number: data.number ?? Number(id), data };
      });
  }
}
