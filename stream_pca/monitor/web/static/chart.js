// Scales, axes and tooltips for the SVG plots.

function createLinearScale(low, high, tickCount = 4) {
  const rawStep = (high - low) / tickCount;
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rawStep * 0.999);
  const ticks = [];
  for (let i = 0; i <= tickCount; i++) {
    const tick = (Math.ceil(low / step) + i) * step + 0;
    if (tick <= high + step * 1e-9) ticks.push(tick);
  }
  const digits = Math.ceil(Math.log10(Math.max(-low, high) / step)) + 2;
  const format = (value) => formatNumber(value, Math.min(Math.max(digits, 3), 15));
  return { ticks, format, normalize: (value) => (value - low) / (high - low) };
}

function createLogScale(low, high) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  const step = Math.ceil((to - from) / 5);
  const factors = to - from < 2.6 ? [1, 3] : [1];
  const ticks = [];
  for (let power = Math.floor(from); power <= to; power += step) {
    ticks.push(
      ...factors
        .map((factor) => factor * 10 ** power)
        .filter((tick) => low <= tick && tick <= high),
    );
  }
  return {
    ticks,
    format: formatNumber,
    normalize: (value) => (Math.log10(value) - from) / (to - from),
  };
}

/** Maps indices 0 to n - 1 to the centers of n equal bands. */
function createBandScale(n, tickCount, format) {
  const step = Math.ceil(n / Math.max(tickCount, 1));
  const ticks = [];
  for (let i = Math.floor(step / 2); i < n; i += step) ticks.push(i);
  return { ticks, format, normalize: (index) => (index + 0.5) / n };
}

const TIME_STEPS_MS = [
  ...[1, 10, 100, 1e3, 2e3, 5e3, 15e3, 30e3],
  ...[1, 2, 5, 15, 30].map((count) => count * MINUTE_MS),
  ...[1, 3, 6, 12].map((count) => count * HOUR_MS),
  ...[1, 2, 7, 14].map((count) => count * DAY_MS),
];
const TIME_STEPS_MONTHS = [1, 3, 6, 12, 24, 60, 120, 240, 600, 1200];

function getMonthTicks(low, high, rawStep) {
  const step = TIME_STEPS_MONTHS.find((months) => months * 31 * DAY_MS >= rawStep);
  const getTime = (month) => (timeZone ? Date.UTC(2000, month) : +new Date(2000, month));
  const ticks = [];
  let month = Math.floor(((new Date(low).getUTCFullYear() - 2000) * 12) / step) * step;
  for (; getTime(month) <= high; month += step) ticks.push(getTime(month));
  return { ticks, format: (ms) => formatDate(ms).slice(0, step < 12 ? -3 : -6) };
}

function getFixedTimeTicks(low, high, step) {
  const zoneOffset = timeZone ? 0 : new Date(low).getTimezoneOffset() * MINUTE_MS;
  const ticks = [];
  let tick = Math.ceil((low - zoneOffset) / step) * step + zoneOffset;
  for (; tick <= high; tick += step) ticks.push(tick);
  const format = (ms) => {
    const time = formatTimeOfDay(ms);
    if (step < 1e3) return `${time}.${String(ms % 1e3).padStart(3, "0")}`;
    if (step >= DAY_MS || time === "00:00:00") return formatDate(ms);
    return step < MINUTE_MS ? time : time.slice(0, 5);
  };
  return { ticks, format };
}

/** A linear scale of Unix milliseconds, with ticks at round times. */
function createTimeScale(low, high, tickCount) {
  const rawStep = (high - low) / Math.max(tickCount, 2);
  const step = TIME_STEPS_MS.find((candidate) => candidate >= rawStep);
  const { ticks, format } = step
    ? getFixedTimeTicks(low, high, step)
    : getMonthTicks(low, high, rawStep);
  return {
    ticks: ticks.filter((tick) => tick >= low),
    format,
    normalize: (ms) => (ms - low) / (high - low),
  };
}

const MARGIN = { left: 48, right: 10, top: 8, bottom: 22 };

/** Clears `node` and draws its axes. Out-of-range values are clamped to the plot area. */
function drawAxes(node, xScale, yScale) {
  const box = node.getBoundingClientRect();
  const { left, top } = MARGIN;
  const [right, bottom] = [box.width - MARGIN.right, box.height - MARGIN.bottom];
  const clampFraction = (fraction) => Math.min(Math.max(fraction, 0), 1);
  const x = (value) => left + (right - left) * clampFraction(xScale.normalize(value));
  const y = (value) => bottom - (bottom - top) * clampFraction(yScale.normalize(value));
  const addElement = (tag, attributes, ...children) =>
    node.appendChild(createSvgElement(tag, attributes, ...children));
  node.replaceChildren();
  for (const tick of yScale.ticks) {
    addElement("path", { class: "grid", d: `M${left} ${y(tick)}H${right}` });
    addElement("text", { class: "tick end", x: left - 6, y: y(tick) + 4 }, yScale.format(tick));
  }
  addElement("path", { class: "axis", d: `M${left} ${bottom}H${right}` });
  for (const tick of xScale.ticks) {
    addElement("path", { class: "axis", d: `M${x(tick)} ${bottom}v4` });
    const anchor = x(tick) > right - 20 ? "end" : "middle";
    addElement(
      "text",
      { class: `tick ${anchor}`, x: x(tick) + (anchor === "end" ? 8 : 0), y: bottom + 16 },
      xScale.format(tick),
    );
  }
  return { x, y, addElement, left, right, top, bottom };
}

function drawEmptyPlot(node, text) {
  node.replaceChildren(
    createSvgElement("text", { class: "tick middle", x: "50%", y: "50%" }, text),
  );
  node.onpointermove = node.onpointerdown = node.onpointerup = null;
}

const getMaxTickCount = (node, pixelsPerTick) =>
  Math.floor((node.getBoundingClientRect().width - MARGIN.left) / pixelsPerTick);

const formatPoint = ([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`;
const buildLinePath = (points) => `M${points.map(formatPoint).join("L")}h0`;
const buildDotsPath = (points) => points.map((xy) => `M${formatPoint(xy)}h0`).join("");

function getPointerPosition(node, event) {
  const box = node.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

const hideTooltip = () => (getElement("tooltip").hidden = true);
addEventListener("scroll", hideTooltip, true);
addEventListener("pointerdown", hideTooltip, true);

/**
 * Shows the strings from `getLines(index)` for the nearest of `points`, on hover or on a tap.
 * A point is [x], [x, y], or [x, y, weight], where `weight` scales the vertical distance.
 */
function attachTooltip(node, points, getLines) {
  const tooltip = getElement("tooltip");
  // A touch leaves the element as soon as it ends.
  node.onpointerleave = (event) => event.pointerType === "mouse" && hideTooltip();
  node.onpointercancel = hideTooltip;
  node.onpointermove = node.onpointerdown = (event) => {
    const [x, y] = getPointerPosition(node, event);
    const distances = points.map(([px, py = y, weight = 1]) =>
      Math.hypot(px - x, (py - y) * weight),
    );
    const index = distances.indexOf(Math.min(...distances));
    tooltip.hidden = index < 0;
    if (tooltip.hidden) return;
    const lines = getLines(index).filter(Boolean);
    tooltip.replaceChildren(...lines.map((text) => createElement("div", {}, text)));
    const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8);
    const above = event.clientY - tooltip.offsetHeight - 14;
    tooltip.style.left = `${Math.max(left, 4)}px`;
    tooltip.style.top = `${above > 0 ? above : event.clientY + 20}px`;
  };
}

/** Calls `onSelect(x0, x1)` after a horizontal drag. A drag survives a redraw of the plot. */
function attachBrush(node, plot, onSelect) {
  const [showTooltip, brush] = [node.onpointermove, plot.addElement("rect", { class: "brush" })];
  const getX = (event) => getPointerPosition(node, event)[0];
  const drawBrush = () => {
    const [x0, x1] = node.drag ?? [0, 0];
    const box = { x: Math.min(x0, x1), width: Math.abs(x1 - x0) };
    populateElement(brush, { ...box, y: plot.top, height: plot.bottom - plot.top }, []);
  };
  drawBrush();
  node.onpointerdown = (event) => {
    showTooltip(event);
    node.drag = [getX(event), getX(event)];
    node.setPointerCapture(event.pointerId);
  };
  node.onpointermove = (event) => {
    showTooltip(event);
    if (node.drag) node.drag[1] = getX(event);
    drawBrush();
  };
  node.onpointerup = node.onpointercancel = (event) => {
    const [x0, x1] = node.drag ?? [0, 0];
    const isSelection = event.type === "pointerup" && Math.abs(x1 - x0) > 12;
    node.drag = null;
    drawBrush();
    if (isSelection || event.type === "pointercancel") hideTooltip();
    if (isSelection) onSelect(Math.min(x0, x1), Math.max(x0, x1));
  };
}
