// DOM construction and number formatting. Strings are inserted only as text nodes.

const [MINUTE_MS, HOUR_MS, DAY_MS] = [60e3, 3600e3, 86400e3];
let timeZone; // undefined selects the browser's

const getElement = (id) => document.getElementById(id);

function populateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child !== null && child !== false));
  return node;
}

const createElement = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

const createSvgElement = (tag, attributes = {}, ...children) =>
  populateElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );

/** Displays untrusted `text`, truncated to fit and isolated from the surrounding text direction. */
const createLabel = (text) => createElement("bdi", { class: "label", title: text }, text);

const createPill = (className, text) => createElement("span", { class: `pill ${className}` }, text);

function createButton(text, onClick, attributes = {}) {
  const button = createElement("button", { type: "button", ...attributes }, text);
  button.onclick = onClick;
  return button;
}

const createPlaceholder = (text) => createElement("p", { class: "empty" }, text);

/** Replaces the children of `node` only if `data` changed, which preserves selections and tooltips. */
function updateElement(node, data, build) {
  const signature = JSON.stringify(data);
  if (node.signature === signature) return;
  node.signature = signature;
  node.replaceChildren();
  populateElement(node, {}, [build(data)]);
}

const sumValues = (values) => values.reduce((total, value) => total + value, 0);
const getMedian = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const formatCount = (value) => Math.round(value).toLocaleString("en-US");
const formatPlural = (value, noun) => `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;
const formatPercent = (fraction, digits = 1) => `${(100 * fraction).toFixed(digits)}%`;

function formatNumber(value, digits = 3) {
  if (value === null || value === undefined) return "–";
  const magnitude = Math.abs(value);
  const text =
    magnitude !== 0 && (magnitude < 1e-3 || magnitude >= 1e6)
      ? Number(value.toPrecision(digits)).toExponential().replace("e+", "e")
      : value.toLocaleString("en-US", { maximumSignificantDigits: digits });
  return text.replace(/^-/, "−");
}

const formatDate = (ms) => new Date(ms).toLocaleDateString("sv-SE", { timeZone });
const formatTimeOfDay = (ms) => new Date(ms).toLocaleTimeString("sv-SE", { timeZone });

/** Omits the date of today, and the time of midnight. */
function formatTimestamp(ms) {
  const [date, time] = [formatDate(ms), formatTimeOfDay(ms)];
  if (time === "00:00:00") return date;
  return date === formatDate(Date.now()) && !timeZone ? time : `${date} ${time}`;
}

function formatDuration(ms) {
  if (ms < 1000) return "<1 s";
  const units = [
    ["d", DAY_MS],
    ["h", HOUR_MS],
    ["min", MINUTE_MS],
  ];
  const [unit, unitMs] = units.find((entry) => ms >= 2 * entry[1]) ?? ["s", 1000];
  return `${formatCount(ms / unitMs)} ${unit}`;
}

/** Quotes `text` as one word for a POSIX shell. */
const quoteShellWord = (text) =>
  /^[\w.:@/+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
