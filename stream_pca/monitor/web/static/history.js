// The report's plots of variance shares and loadings over event time.

/** `curves` is a list of {label, values}, with a number or null for each of `times`. */
function drawHistoryPlot(node, times, curves, format) {
  const values = curves.flatMap((curve) => curve.values).filter((value) => value !== null);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const padding = 0.05 * (high - low) || 1;
  const plot = drawAxes(
    node,
    createTimeScale(times[0], times.at(-1), getMaxTickCount(node, 90)),
    { ...createLinearScale(low && low - padding, high + padding), format },
  );
  curves.forEach((curve, index) => {
    const runs = [[]];
    curve.values.forEach((value, i) =>
      value === null ? runs.push([]) : runs.at(-1).push([plot.x(times[i]), plot.y(value)]),
    );
    const d = runs.filter((run) => run.length).map(buildLinePath).join("");
    plot.addElement("path", { class: getSeriesClass(index), d });
  });
  attachTooltip(node, times.map((time) => [plot.x(time)]), (i) => [
    formatTimestamp(times[i]),
    ...curves.map(({ label, values }) => values[i] !== null && `${format(values[i])}: ${label}`),
  ]);
}

/** Appends one card per plot to `container`, and returns a function that draws them. */
function createHistoryCards(container, history) {
  if (!history || history.points.length < 2) return () => {};
  const { points, features } = history;
  const times = points.map((point) => point.time);
  const createCurves = (labels, getValues) =>
    labels.map((label, i) => ({ label, values: points.map((p) => getValues(p)?.[i] ?? null) }));
  const componentNames = Array.from({ length: history.n_ratios }, (_, i) => `PC${i + 1}`);
  const plots = [
    ["Share of variance over time", createCurves(componentNames, (p) => p.ratios), formatPercent],
    ...features.map((names, i) => [
      `Largest loadings of PC${i + 1} over time`,
      createCurves(names, (point) => point.loadings[i]),
      (value) => formatNumber(value),
    ]),
  ];
  const drawFunctions = plots.map(([title, curves, format]) => {
    const node = createSvgElement("svg", { class: "plot history", role: "img", "aria-label": title });
    const legend = curves.map(({ label }, index) =>
      createElement("li", { class: getSeriesClass(index) }, createLabel(label)),
    );
    const children = [createElement("h2", {}, title), node, createElement("ul", { class: "legend" }, ...legend)];
    container.append(createElement("section", { class: "card" }, ...children));
    return () => drawHistoryPlot(node, times, curves, format);
  });
  return () => drawFunctions.forEach((draw) => draw());
}
