// Metric cards and tables shared by the dashboard and the report.

/** A bar from `start` to `start + length`, both fractions of the track width. */
function createBar(className, start, length) {
  const mark = createElement("span", { class: className });
  mark.style.marginLeft = `${100 * start}%`;
  mark.style.width = `${100 * length}%`;
  return mark;
}

const createLegendEntry = (className, text) =>
  createElement("span", {}, createElement("i", { class: className }), text);

function createTable(className, headings, rows) {
  const createRow = (tag) => (values) =>
    createElement(
      "tr",
      {},
      values.map((cell) => createElement(tag, {}, cell)),
    );
  return createElement(
    "table",
    { class: className },
    createElement("thead", {}, createRow("th")(headings)),
    createElement("tbody", {}, rows.map(createRow("td"))),
  );
}

function drawLoadings(summary) {
  const features = summary?.features ?? [];
  const loadings = (summary?.loadings ?? []).map((row) =>
    row.map((value) => Number(value.toFixed(3))),
  );
  getElement("loadings-note").textContent =
    features.length < summary?.n_features
      ? `the strongest ${features.length} of ${formatCount(summary.n_features)} features`
      : "";
  updateElement(getElement("loadings"), [features, loadings], () => {
    if (!features.length) return createPlaceholder("No components yet");
    const largest = Math.max(...loadings.flat().map(Math.abs)) || 1;
    const isDense = loadings[0].length > 5;
    const formatLoading = (value) =>
      (value <= -0.005 ? "−" : "") +
      Math.abs(value)
        .toFixed(2)
        .replace(/^0/, isDense ? "" : "0");
    const createCell = (value) => {
      const cell = createElement("div", { class: value < 0 ? "negative" : "positive" });
      cell.style.setProperty("--strength", `${(62 * Math.abs(value)) / largest}%`);
      return populateElement(cell, { title: value }, [formatLoading(value)]);
    };
    return createTable(
      isDense ? "loadings dense" : "loadings",
      ["Feature", ...loadings[0].map((_, pc) => `PC${pc + 1}`)],
      features.map((feature, i) => [createLabel(feature), ...loadings[i].map(createCell)]),
    );
  });
}

/** Each metric is [name, value, caption, critical]; `critical` highlights the card. */
function drawMetrics(metrics) {
  updateElement(getElement("metrics"), metrics, () =>
    metrics.map(([name, value, caption, critical]) =>
      createElement(
        "div",
        { class: critical ? "card critical" : "card" },
        createElement("dt", {}, name),
        createElement("dd", {}, value),
        createElement("dd", { class: "caption" }, caption),
      ),
    ),
  );
}

function getVarianceMetric(summary) {
  if (!summary?.variance_ratios.length) return ["Variance kept", "–", "no components"];
  const caption = `${formatPlural(summary.variance_ratios.length, "component")}, ${formatPlural(summary.n_features, "feature")}`;
  return ["Variance kept", formatPercent(sumValues(summary.variance_ratios)), caption];
}

function getOutlierMetric(series) {
  const [outliers, classified] = [sumValues(series.outliers), sumValues(series.classified)];
  if (!series.rows.length) return ["Outliers", "–", "no rows in this view"];
  if (!classified) return ["Outliers", "–", "the baseline is not complete"];
  return [
    "Outliers",
    formatPercent(outliers / classified),
    `${formatCount(outliers)} of ${formatPlural(classified, "row")}`,
  ];
}
