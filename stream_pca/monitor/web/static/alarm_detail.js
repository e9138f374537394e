// One alarm's features, each plotted against its expected value around the first bad row.

const KIND_DESCRIPTIONS = {
  fault: "Rows left the behaviour that the model has learned.",
  drift: "The process has stayed away from its baseline.",
  stuck: "A sensor has held one value far longer than it did in the baseline.",
  missing: "A sensor has had no value far longer than it did in the baseline.",
  silent: "The model has had no rows for far longer than usual.",
};
const plottedFeatures = new Map(); // container -> [alert, the index of its plotted feature]

function createContributionsTable(features, selectedIndex, onSelect) {
  const createShareCell = (value) =>
    createElement(
      "div",
      { class: "share" },
      createElement("div", { class: "track" }, createBar("contribution", 0, value)),
      formatPercent(value, 0),
    );
  const table = createTable(
    "contributions",
    ["Feature", "Observed", "Expected", "Share"],
    features.map((item, i) => [
      createButton(createLabel(item.feature), null, {
        class: "plain",
        "aria-pressed": i === selectedIndex,
      }),
      formatNumber(item.observed, 15),
      formatNumber(item.expected, 15),
      createShareCell(item.share),
    ]),
  );
  [...table.tBodies[0].rows].forEach((row, i) => (row.onclick = () => onSelect(i)));
  return table;
}

/** Points are evenly spaced, because consecutive rows can share one timestamp. */
function drawFeatureValues(node, alert, feature, formatTime) {
  const { observed_values: observed, expected_values: expected } = feature;
  const values = [...observed, ...expected].filter((value) => value !== null);
  if (!values.length) return drawEmptyPlot(node, "The alert has no values over time");
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const padding = (high - low || Math.abs(high) / 100 || 1) * 0.18;
  const formatTick = (i) => formatTime(alert.times[i]).split(" ").at(-1);
  const xScale = createBandScale(alert.times.length, getMaxTickCount(node, 100), formatTick);
  const plot = drawAxes(node, xScale, createLinearScale(low - padding, high + padding, 5));
  const startIndex = alert.start_index ?? alert.times.indexOf(alert.started_at);
  if (startIndex >= 0) {
    const x = plot.x(startIndex);
    shadeInterval(plot, `period ${alert.kind}`, x, plot.right, "");
    plot.addElement("path", { class: "start", d: `M${x} ${plot.top}V${plot.bottom}` });
    const [anchor, shift] = x > plot.left + 90 ? ["end", -6] : ["", 6];
    plot.addElement(
      "text",
      { class: `value ${anchor}`, x: x + shift, y: plot.top + 11 },
      "first bad row",
    );
  }
  for (const [className, column] of Object.entries({ expected, observed })) {
    const points = column.map((value, i) => value !== null && [plot.x(i), plot.y(value)]);
    const segments = points.map((point, i) =>
      point ? `${points[i - 1] ? "L" : "M"}${formatPoint(point)}` : "",
    );
    plot.addElement("path", { class: className, d: segments.join("") });
    if (column === observed)
      plot.addElement("path", {
        class: `dots ${className}`,
        d: buildDotsPath(points.filter(Boolean)),
      });
  }
  attachTooltip(
    node,
    alert.times.map((_, i) => [plot.x(i)]),
    (i) => [
      formatTime(alert.times[i]),
      `Observed ${formatNumber(observed[i], 6)}`,
      `Expected ${formatNumber(expected[i], 6)}`,
      i === startIndex && "First bad row",
    ],
  );
}

/** Fills `container`, which must be in the document, with the table and plot of one alert. */
function drawAlertFeatures(container, alert, formatTime = formatTimestamp) {
  const [previousAlert, previousIndex] = plottedFeatures.get(container) ?? [];
  const index = previousAlert === alert ? previousIndex : 0;
  const feature = alert.features[index];
  updateElement(container, [alert, index, container.clientWidth], () => {
    if (!feature) return [];
    const selectFeature = (i) => {
      plottedFeatures.set(container, [alert, i]);
      drawAlertFeatures(container, alert, formatTime);
    };
    const table = createContributionsTable(alert.features, index, selectFeature);
    // The pca detector and release 0.1 record only the row that raised the alarm.
    if (!(alert.times?.length > 1)) return table;
    const legend = ["observed", "expected"].map((name) => createLegendEntry(name, name));
    return [
      createElement(
        "div",
        {},
        createElement(
          "h3",
          {},
          createLabel(feature.feature),
          createElement("span", { class: "key" }, legend),
        ),
        createSvgElement("svg", {
          class: "plot short",
          role: "img",
          "aria-label": "Observed and expected values",
        }),
      ),
      table,
    ];
  });
  const node = container.querySelector("svg");
  if (node && !node.firstChild) drawFeatureValues(node, alert, feature, formatTime);
}
