// The report page: draws one model from the embedded JSON.

const report = JSON.parse(getElement("data").textContent);
const hasTimes = report.time_range !== null;
timeZone = "UTC"; // a file's times without a zone are read as UTC, and must be shown unchanged

const formatRow = (row, line) =>
  `Row ${formatCount(row)}` + (report.has_lines ? ` (line ${formatCount(line)})` : "");
const formatPosition = (position) =>
  hasTimes ? formatTimestamp(position) : `row ${formatCount(position)}`;

function createOutlierTable() {
  if (!report.outliers.length) return createPlaceholder("None");
  const formatFeatures = (features) =>
    features.map(([name, share]) => `${name} ${formatPercent(share, 0)}`).join(", ");
  return createTable(
    "outliers",
    [...(hasTimes ? ["Time"] : []), "Row", "Score", "Largest contributions"],
    report.outliers.map((outlier) => [
      ...(hasTimes ? [formatTimestamp(outlier.position)] : []),
      formatRow(outlier.row, outlier.line).replace("Row ", ""),
      formatNumber(outlier.anomaly_score),
      createElement("bdi", {}, formatFeatures(outlier.features)),
    ]),
  );
}

function createAlarmDetails(alarm) {
  const end = alarm.cleared_at === null ? "the end of the file" : formatPosition(alarm.cleared_at);
  const features = createElement("div", { class: "features" });
  const details = createElement(
    "details",
    {},
    createElement(
      "summary",
      {},
      createPill(alarm.kind, alarm.kind),
      createElement("strong", {}, createLabel(alarm.features[0]?.feature ?? "Alarm")),
      createElement("time", {}, `${formatPosition(alarm.started_at)} to ${end}`),
      createElement("small", {}, `raised at ${formatRow(alarm.row, alarm.line).toLowerCase()}`),
    ),
    features,
  );
  details.ontoggle = () => details.open && drawAlertFeatures(features, alarm, formatPosition);
  return details;
}

const drawHistory = createHistoryCards(document.querySelector(".column-main"), report.history);

function drawPage() {
  drawHistory();
  const { series, summary } = report;
  const describeRow = (i) => [
    hasTimes && formatTimestamp(series.peak_position[i]),
    formatRow(series.row[i], series.offset[i]),
  ];
  const alarms = report.alarms.map((alarm) => ({
    kind: alarm.kind,
    from: alarm.started_at,
    to: alarm.cleared_at ?? Infinity,
  }));
  const timeline = createTimeline(series, { hasTimes, describeRow, alarms });
  drawTimelines(summary, series, timeline, "No row has a score");
  drawScatter(summary, series, timeline);
  drawSpectrum(summary, report.subsets);
  for (const details of document.querySelectorAll("details")) details.ontoggle();
}

document.title = `${report.title} · stream-pca`;
getElement("title").append(createLabel(report.title));
const period = hasTimes && report.time_range.map(formatTimestamp).join(" to ");
drawMetrics([
  [
    "Rows",
    formatCount(report.rows),
    period || `${formatCount(report.summary.n_observations)} in the model`,
  ],
  getVarianceMetric(report.summary),
  getOutlierMetric(report.series),
  ["Alarms", formatCount(report.n_alarms), "raised in this file", report.n_alarms > 0],
]);
if (report.n_alarms > report.alarms.length)
  getElement("alarms-note").textContent =
    `the first ${report.alarms.length} of ${formatCount(report.n_alarms)}`;
updateElement(getElement("report-alarms"), null, () =>
  report.alarms.length ? report.alarms.map(createAlarmDetails) : createPlaceholder("None"),
);
updateElement(getElement("outliers"), null, createOutlierTable);
updateElement(getElement("options"), report.options, (options) =>
  options.map(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]),
);
document.querySelector("details")?.setAttribute("open", "");
drawPage();
addEventListener("resize", drawPage);
