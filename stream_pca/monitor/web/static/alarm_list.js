// The filtered and paged alarm history, and the card of the selected alarm.

const commandFlags = JSON.parse(getElement("data").textContent);
let alarmPageIndex = 0;
let loadedAlarm = { key: null, alerts: null };

const getAlarmTitle = (alarm) => alarm.features[0]?.feature ?? capitalize(alarm.kind);

function getAlarmQuery(model) {
  const isModelOnly = getElement("alarm-model").checked && model !== null;
  return {
    alarm_state: getElement("alarm-state").value,
    alarm_kind: getElement("alarm-kind").value,
    alarm_text: getElement("alarm-text").value,
    alarm_page: alarmPageIndex,
    ...(isModelOnly && { alarm_model: model }),
  };
}

function selectAlarmPage(index) {
  alarmPageIndex = index;
  refreshState();
}

const createKindPill = (alarm) =>
  createPill(alarm.active ? alarm.kind : "", capitalize(alarm.kind));

function describeAlarmTimes(alarm) {
  const start = alarm.started_at;
  if (alarm.active) return start === null ? "Open" : `Open since ${formatTimestamp(start)}`;
  const duration = start === null ? "" : `, after ${formatDuration(alarm.cleared_at - start)}`;
  return `Cleared ${formatTimestamp(alarm.cleared_at)}${duration}`;
}

function createAlarmEntry(alarm, isSelected, hasMultipleModels) {
  const link = createElement(
    "a",
    { href: buildAddress({ model: alarm.model, alarm: alarm.id }), "aria-current": isSelected },
    createKindPill(alarm),
    createElement("strong", {}, createLabel(getAlarmTitle(alarm))),
    createElement(
      "span",
      { class: "actions" },
      createActionPills(alarm.acknowledgement, alarm.shelf),
    ),
    createElement(
      "span",
      { class: "caption" },
      hasMultipleModels && createLabel(alarm.model),
      createElement("time", {}, describeAlarmTimes(alarm)),
    ),
  );
  link.onclick = () => revealElement(getElement("model-card"));
  return link;
}

function drawAlarmList(state) {
  const selectedId = state.selected_alarm?.id;
  getElement("alarms-note").textContent = `${formatCount(state.n_active_alarms)} open`;
  getElement("alarm-model").parentElement.hidden = state.n_models < 2;
  const data = [state.alarms[0], state.has_alerts, state.n_models > 1, selectedId];
  updateElement(getElement("alarms"), data, ([alarms, hasAlerts, hasMultipleModels]) =>
    alarms.length
      ? alarms.map((alarm) => createAlarmEntry(alarm, alarm.id === selectedId, hasMultipleModels))
      : createPlaceholder(hasAlerts ? "None" : "No alerts topic. Start the worker with --alerts."),
  );
  drawPager(getElement("alarms-pager"), state.alarms, selectAlarmPage);
}

/** Returns the alarm's alert records, or null while they are being read. */
function getAlertRecords(alarm) {
  const key = JSON.stringify([alarm.id, alarm.record_ids]);
  if (loadedAlarm.key !== key) {
    const request = (loadedAlarm = { key, alerts: null });
    fetchJson("alarm", { id: alarm.id }).then((alerts) => {
      if (!alerts) return (request.key = null); // the next poll retries
      request.alerts = alerts;
      drawSelectedAlarm(latestState);
    });
  }
  return loadedAlarm.alerts;
}

function describeAction(label, action) {
  const text = action && `${label} by ${action.user}${action.note ? `: ${action.note}` : "."}`;
  return action && createElement("p", {}, createElement("bdi", {}, text));
}

function createAlarmCommands(alarm) {
  const [id, model] = [alarm.id, alarm.model].map(quoteShellWord);
  const commands = [
    !alarm.acknowledgement && ["Acknowledge", `alarms ack ${id}`],
    alarm.shelf
      ? ["End the shelf", `alarms shelve ${id} 0s`]
      : ["Shelve for 8 h", `alarms shelve ${id} 8h`],
    alarm.active && alarm.kind !== "silent" && ["Accept as normal", `model accept --id=${model}`],
  ];
  return commands
    .filter(Boolean)
    .map(([name, words]) => [
      createElement("dt", {}, name),
      createElement("dd", {}, createElement("code", {}, `stream-pca ${words} ${commandFlags}`)),
    ]);
}

function drawSelectedAlarm(state) {
  const alarm = state.selected_alarm;
  getElement("alarm-card").hidden = !alarm;
  if (!alarm) return;
  const alerts = getAlertRecords(alarm);
  updateElement(getElement("alarm-heading"), alarm, () => [
    createKindPill(alarm),
    createLabel(getAlarmTitle(alarm)),
    createElement("small", {}, describeAlarmTimes(alarm)),
  ]);
  updateElement(getElement("alarm-summary"), [alarm, alerts?.length], () => [
    createElement(
      "p",
      { class: "caption" },
      KIND_DESCRIPTIONS[alarm.kind],
      alarm.mode !== null && createElement("bdi", {}, ` Mode ${alarm.mode}.`),
      alarm.raised_at !== null &&
        ` Raised ${formatTimestamp(alarm.raised_at)}, at partition ${alarm.partition}, offset ${alarm.offset}.`,
      alerts?.length === 0 && " The alerts topic holds no record of it.",
    ),
    describeAction("Acknowledged", alarm.acknowledgement),
    describeAction(
      `Shelved until ${alarm.shelf && formatTimestamp(alarm.shelf.until)}`,
      alarm.shelf,
    ),
  ]);
  const [first = { features: alarm.features }, update] = alerts ?? [];
  const hasNewCause = update && update.features[0]?.feature !== first.features[0]?.feature;
  getElement("alarm-update").hidden = !hasNewCause;
  if (hasNewCause) {
    getElement("alarm-update-note").textContent =
      `The cause changed, as of ${formatTimestamp(update.timestamp)}:`;
    drawAlertFeatures(getElement("alarm-update-features"), update);
  }
  drawAlertFeatures(getElement("alarm-features"), first);
  updateElement(getElement("alarm-commands"), alarm, createAlarmCommands);
}

getElement("alarm-filters").oninput = () => selectAlarmPage(0);
