// The dashboard page: polls /view for a DashboardState and draws it.

const POLL_INTERVAL_MS = 700;
const REQUEST_TIMEOUT_MS = 10000;
const RANGE_PRESETS = { "1 h": HOUR_MS, "1 d": DAY_MS, "7 d": 7 * DAY_MS, "1 y": 365 * DAY_MS };

let latestState = null;
let lastRequestId = 0;

const fetchJson = (path, query) =>
  fetch(new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname), {
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);

/** Scrolls to `node` if its top is in the last quarter of the window or outside it. */
function revealElement(node) {
  const { top } = node.getBoundingClientRect();
  if (top < 0 || top > 0.75 * innerHeight) node.scrollIntoView();
}

function drawStatus(status, notice) {
  document.body.dataset.status = status;
  getElement("status").className = `pill ${status}`;
  getElement("status").textContent = capitalize(status);
  getElement("notice").hidden = !notice;
  updateElement(getElement("notice"), notice, () => notice);
}

function getLagMetric(lag) {
  if (!lag) return ["Lag", "–", "unknown"];
  return [
    "Lag",
    formatCount(lag.messages),
    `messages; ${formatPlural(lag.blocks, "journal block")}`,
  ];
}

function getObservationsMetric(summary) {
  if (!summary) return ["Observations", "–", "no components yet"];
  let state = summary.limits ? "learning" : "learning the baseline";
  if (summary.drift_degrees !== null)
    state = `turned ${summary.drift_degrees.toFixed(1)}° from baseline`;
  if (summary.frozen) state = "frozen";
  if (summary.pinned) state = `pinned at version ${formatCount(summary.pinned.version)}`;
  return ["Observations", formatCount(summary.n_observations), state];
}

function drawDeadLetters(summaries) {
  getElement("dead-letters-note").textContent = summaries.length
    ? "by kind, with the latest of each"
    : "";
  updateElement(getElement("dead-letters"), summaries, () =>
    !summaries.length
      ? createPlaceholder("None")
      : summaries.map((entry) =>
          createElement(
            "div",
            { class: "dead-letter" },
            createElement(
              "div",
              {},
              createElement("strong", {}, createLabel(entry.error_code)),
              createElement("span", {}, formatCount(entry.count)),
            ),
            createElement("p", {}, createElement("bdi", {}, entry.message)),
            createElement("p", { class: "caption" }, entry.record_id),
            createElement("code", {}, createLabel(entry.value)),
          ),
        ),
  );
}

function selectRange(range) {
  const { model, alarm } = readAddress();
  location.hash = buildAddress({ model: model ?? latestState.model, range, alarm: range && alarm });
}

/** The alarm's period with context on both sides. An open alarm ends at the model's latest row. */
function getAlarmRange(alarm, state) {
  const start = alarm.started_at ?? alarm.cleared_at;
  const end = alarm.cleared_at ?? state.model_row?.last_seen ?? null;
  if (start === null || end === null) return null;
  const detectionDelay = (alarm.raised_at ?? start) - start;
  const margin = Math.max((end - start) / 2, 10 * detectionDelay, 10e3);
  return [start - margin, Math.max(start, end) + margin].map(Math.round);
}

function getDisplayedRange() {
  const positions = latestState.series.peak_position;
  if (!positions.length) return readAddress().range;
  return readAddress().range ?? [Math.min(...positions), Math.max(...positions)];
}

/** Moves the ends of the displayed range by these multiples of its length. */
function shiftRange(...factors) {
  const range = getDisplayedRange();
  if (range)
    selectRange(range.map((ms, i) => ms + factors[i] * Math.max(range[1] - range[0], 1000)));
}

function initializeRangeControls() {
  const selectPreset = (duration) => {
    const end = latestState?.model_row?.last_seen ?? Date.now();
    selectRange([end - duration, end]);
  };
  const createShift = (text, label, ...factors) =>
    createButton(text, () => shiftRange(...factors), { "aria-label": label, title: label });
  getElement("range-buttons").append(
    createButton("Latest", () => selectRange(null), { id: "latest" }),
    ...Object.entries(RANGE_PRESETS).map(([text, duration]) =>
      createButton(text, () => selectPreset(duration)),
    ),
    createShift("‹", "Earlier", -0.5, -0.5),
    createShift("−", "Zoom out", -1, 1),
    createShift("›", "Later", 0.5, 0.5),
  );
  const inputs = [getElement("from"), getElement("to")];
  for (const input of inputs) {
    input.onchange = () => {
      const range = inputs.map(({ value }) => Date.parse(value));
      if (range[0] <= range[1]) selectRange(range);
    };
  }
}

function drawRangeControls(state) {
  const inputs = [getElement("from"), getElement("to")];
  const range = getDisplayedRange();
  getElement("latest").setAttribute("aria-pressed", !readAddress().range);
  if (!inputs.includes(document.activeElement))
    inputs.forEach(
      (input, i) =>
        (input.value = range ? `${formatDate(range[i])}T${formatTimeOfDay(range[i])}` : ""),
    );
  const progress = `Searching the scores topic: ${formatPercent(state.history_progress, 0)}. Rows may be missing until it ends.`;
  getElement("history-note").textContent = state.history_error
    ? `Cannot read older scores: ${state.history_error}.`
    : state.history_progress < 1
      ? progress
      : "";
}

function drawModel(state) {
  const { series, summary } = state;
  const range = readAddress().range;
  const describeRow = (i) => [
    `${formatDate(series.peak_position[i])} ${formatTimeOfDay(series.peak_position[i])}`,
    `Partition ${series.partition[i]}, offset ${series.offset[i]}` +
      (series.row[i] < 0 ? "" : `, row ${series.row[i]}`),
  ];
  const alarms = state.alarm_periods.map(([kind, from, to, fromOffset, toOffset]) => ({
    kind,
    from,
    to: to ?? Infinity,
    fromOffset,
    toOffset,
  }));
  const timeline = createTimeline(series, {
    range,
    describeRow,
    alarms,
    onZoom: (...ends) => selectRange(ends),
  });
  const emptyText =
    state.history_progress < 1
      ? "Reading scores"
      : range
        ? "No rows in this range"
        : "No scores yet";
  updateElement(
    getElement("model-name"),
    state.n_models > 1 && state.model,
    (name) => name !== false && name !== null && createLabel(name),
  );
  drawRangeControls(state);
  drawTimelines(summary, series, timeline, emptyText);
  drawScatter(summary, series, timeline, state.has_unit_length);
  drawSpectrum(summary);
}

function getAlarmMetric(state) {
  const isUnknown = !state.n_active_alarms && (!state.has_alerts || state.status === "stalled");
  if (isUnknown)
    return ["In alarm", "–", state.has_alerts ? "unknown while stalled" : "alerts are off"];
  const stale = state.n_stale_models ? `; ${formatCount(state.n_stale_models)} stale` : "";
  const caption = `of ${formatPlural(state.n_models, "model")}${stale}`;
  return ["In alarm", formatCount(state.n_models_in_alarm), caption, state.n_active_alarms > 0];
}

function drawPage(state) {
  const needsAttention = state.n_active_alarms || state.status === "stalled";
  document.title = `${needsAttention ? "⚠ " : ""}${state.pipeline} · stream-pca`;
  updateElement(getElement("title"), state.pipeline, createLabel);
  drawStatus(state.status, state.notice);
  const rate = state.rate < 10 ? formatNumber(state.rate, 2) : formatCount(state.rate);
  drawMetrics([
    getAlarmMetric(state),
    ["Throughput", rate, "scores per second"],
    getLagMetric(state.lag),
    getOutlierMetric(state.series),
    getObservationsMetric(state.summary),
    getVarianceMetric(state.summary),
  ]);
  drawFleet(state);
  drawAlarmList(state);
  drawModel(state);
  drawSelectedAlarm(state);
  drawDeadLetters(state.dead_letters);
}

async function refreshState() {
  const { model, range, alarm } = readAddress();
  const requestId = ++lastRequestId;
  const state = await fetchJson("view", {
    ...fleetQuery,
    ...getAlarmQuery(model ?? latestState?.model ?? null),
    ...(model !== null && { model }),
    ...(alarm !== null && { alarm }),
    ...(range && { from: range[0], to: range[1] }),
  });
  if (requestId !== lastRequestId) return state; // superseded by a later request
  if (!state) {
    drawStatus(
      "disconnected",
      "The dashboard server is not responding. Showing the last received state; retrying.",
    );
    return state;
  }
  drawPage((latestState = state));
  // A link names only the alarm, whose period is known once the server has answered.
  const selected =
    alarm !== null && !range && alarm === readAddress().alarm && state.selected_alarm;
  const alarmRange = selected && getAlarmRange(selected, state);
  if (alarmRange)
    location.replace(buildAddress({ model: selected.model, range: alarmRange, alarm }));
  return state;
}

initializeRangeControls();
addEventListener("hashchange", refreshState);

(async function pollState() {
  try {
    await refreshState();
  } finally {
    setTimeout(pollState, POLL_INTERVAL_MS);
  }
})();
