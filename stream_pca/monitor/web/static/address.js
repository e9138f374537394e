// The page's address holds the model, the time range and the alarm: #model=M&from=T&to=T&alarm=ID.

const MAX_TIME_MS = 8.64e15;

function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const range = ["from", "to"].map((name) => {
    const text = parameters.get(name) ?? "";
    return /^-?\d+$/.test(text) ? Number(text) : Date.parse(text);
  });
  const isValid = range[0] <= range[1] && range.every((ms) => Math.abs(ms) < MAX_TIME_MS);
  return {
    model: parameters.get("model"),
    alarm: parameters.get("alarm"),
    range: isValid ? range : null,
  };
}

function buildAddress({ model = null, range = null, alarm = null }) {
  const clampTime = (ms) => Math.min(Math.max(ms, 1 - MAX_TIME_MS), MAX_TIME_MS - 1);
  const [from = null, to = null] = range?.map((ms) => new Date(clampTime(ms)).toISOString()) ?? [];
  const entries = Object.entries({ model, from, to, alarm }).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(entries)}`.replaceAll("%3A", ":");
}
