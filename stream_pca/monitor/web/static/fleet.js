// The table of models, and the pager that it shares with the alarm list.

const FLEET_COLUMNS = {
  model: "Model",
  state: "State",
  last_seen: "Last seen",
  score: "Score",
  top_feature: "Top sensor",
};
const fleetQuery = { search: "", sort: "state", page: 0 };
const PAGE_SIZE = 8;

const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

function drawPager(node, [items, firstIndex, total], selectPage) {
  updateElement(node, [items.length, firstIndex, total], () => {
    if (total <= items.length) return [];
    const [index, end] = [firstIndex / PAGE_SIZE, firstIndex + items.length];
    const createStep = (text, label, step, isEnabled) =>
      createButton(text, () => selectPage(index + step), {
        "aria-label": label,
        ...(!isEnabled && { disabled: "" }),
      });
    return [
      `${formatCount(firstIndex + 1)}–${formatCount(end)} of ${formatCount(total)}`,
      createStep("‹", "Previous page", -1, index > 0),
      createStep("›", "Next page", 1, end < total),
    ];
  });
}

function createActionPills(isAcknowledged, isShelved) {
  return [!!isAcknowledged && createPill("", "Acked"), !!isShelved && createPill("", "Shelved")];
}

function changeFleetQuery(changes) {
  Object.assign(fleetQuery, { page: 0 }, changes);
  refreshState();
}

function createFleetTable() {
  const headings = Object.entries(FLEET_COLUMNS).map(([key, title]) => {
    const arrow = { [key]: " ▾", [`-${key}`]: " ▴" }[fleetQuery.sort] ?? "";
    const sort = fleetQuery.sort === key ? `-${key}` : key;
    return createButton(title + arrow, () => changeFleetQuery({ sort }), { class: "plain" });
  });
  return createTable("fleet", headings, []);
}

/** Cells are updated in place, because replacing a row between press and release loses the click. */
function updateFleetRow(node, row, state) {
  const isUnverified = row.state === "normal" && state.status === "stalled";
  const age = row.last_seen === null ? "–" : `${formatDuration(state.now - row.last_seen)} ago`;
  const cells = [
    [
      row.model,
      (model) => createElement("a", { href: buildAddress({ model }) }, createLabel(model)),
    ],
    [
      [isUnverified ? "unknown" : row.state, row.is_acknowledged, row.is_shelved],
      ([name, ...actions]) => [createPill(name, capitalize(name)), createActionPills(...actions)],
    ],
    [age, String],
    [
      row.score !== null && row.score < 100 ? row.score.toFixed(2) : formatNumber(row.score),
      String,
    ],
    [row.top_feature, (feature) => (feature === null ? "" : createLabel(feature))],
  ];
  cells.forEach(([data, build], i) =>
    updateElement(node.cells[i] ?? node.insertCell(), data, build),
  );
  node.cells[2].className = row.is_stale ? "overdue" : "";
  node.cells[2].title = row.last_seen === null ? "" : formatTimestamp(row.last_seen);
  node.cells[3].className = row.score > 1 ? "exceeded" : "";
  node.setAttribute("aria-current", row.model === state.model);
  node.onclick = (event) => {
    if (!event.target.closest("a")) location.hash = buildAddress({ model: row.model });
    revealElement(getElement("model-card"));
  };
}

function drawFleet(state) {
  const [rows, , total] = state.fleet;
  getElement("fleet-card").hidden = state.n_models < 2;
  getElement("fleet-note").textContent = total ? "" : "no model matches";
  updateElement(getElement("fleet"), fleetQuery.sort, createFleetTable);
  const body = getElement("fleet").querySelector("tbody");
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((row, i) => updateFleetRow(body.rows[i] ?? body.insertRow(), row, state));
  drawPager(getElement("fleet-pager"), state.fleet, (page) => changeFleetQuery({ page }));
}

getElement("search").oninput = (event) => changeFleetQuery({ search: event.target.value });
getElement("search").onkeydown = async (event) => {
  const match = event.key === "Enter" && (await refreshState())?.fleet[0][0];
  if (match) location.hash = buildAddress({ model: match.model });
};
