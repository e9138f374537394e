// The plot of the first two scores, optionally coloured by a passed field or a label column.

const SERIES_COLOR_COUNT = 10;
const RAMP_STEP_COUNT = 7;
const getSeriesClass = (index) => `series series-${index % SERIES_COLOR_COUNT}`;
let colorField = null; // null until the user chooses; "" is no field

/** A symmetric scale that spans between 1 and 3 times the limit `radius`, or else all `values`. */
function createScoreScale(values, radius) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (!radius) {
    const padding = (high - low || 1) * 0.06;
    return createLinearScale(low - padding, high + padding, 5);
  }
  const extent = Math.min(Math.max(-low, high, radius), 3 * radius) * 1.12;
  return createLinearScale(-extent, extent, 5);
}

/** Returns {name, className, indices} for each category of `values`, or quantile of many numbers. */
function groupByValue(values) {
  const categories = [...Map.groupBy(values.keys(), (i) => values[i])];
  const present = categories.filter(([value]) => value !== null);
  const createRest = (groups) => {
    const indices = groups.flatMap((group) => group[1]);
    return indices.length ? [{ name: "other", className: "series rest", indices }] : [];
  };
  const absent = categories.filter(([value]) => value === null);
  const isNumeric = present.every(([value]) => String(value).trim() && Number.isFinite(+value));
  if (isNumeric && present.length > SERIES_COLOR_COUNT) {
    const sorted = present.flatMap((group) => group[1]).sort((a, b) => values[a] - values[b]);
    const steps = Map.groupBy(sorted, (_, rank) =>
      Math.floor((RAMP_STEP_COUNT * rank) / sorted.length),
    );
    const groups = [...steps].map(([step, indices]) => ({
      name: `≥ ${formatNumber(+values[indices[0]])}`,
      className: `series ramp-${step}`,
      indices,
    }));
    return [...groups, ...createRest(absent)];
  }
  present.sort((a, b) => b[1].length - a[1].length);
  const groups = present
    .slice(0, SERIES_COLOR_COUNT)
    .sort(([a], [b]) => String(a).localeCompare(String(b), "en", { numeric: true }))
    .map(([value, indices], i) => ({ name: String(value), className: getSeriesClass(i), indices }));
  return [...groups, ...createRest([...present.slice(SERIES_COLOR_COUNT), ...absent])];
}

/** Returns the label to colour by: the user's choice, or else the first that suits the plot. */
function selectColorLabel(labels, isEmbedding, redraw) {
  const isDefault = ({ values }) => {
    const count = new Set(values).size;
    return count > 1 && (isEmbedding || count <= Math.min(SERIES_COLOR_COUNT, values.length / 2));
  };
  const label = labels.find(colorField === null ? isDefault : ({ name }) => name === colorField);
  const select = getElement("color-field");
  select.hidden = !labels.length;
  updateElement(
    select,
    labels.map(({ name }) => name),
    (names) => [
      createElement("option", { value: "" }, "Colour: outliers"),
      ...names.map((name) => createElement("option", { value: name }, `Colour: ${name}`)),
    ],
  );
  if (document.activeElement !== select) select.value = label?.name ?? "";
  select.onchange = () => {
    colorField = select.value;
    redraw();
  };
  return label;
}

function drawScatter(summary, series, timeline, hasUnitLength = false) {
  const node = getElement("scatter");
  const buckets = getBucketIndices(series);
  const hasOneComponent = summary?.score_variances.length === 1;
  // The T² limit bounds the scores before they are scaled to unit length.
  const limit = hasUnitLength || !summary?.score_variances.length ? 0 : (summary.limits?.t2 ?? 0);
  const isEmbedding = summary?.variance_ratios.length === 0;
  const axes = isEmbedding ? "coordinate 2 by 1" : "PC2 by PC1";
  getElement("scatter-note").textContent =
    (hasOneComponent ? axes.replace(/(PC)?2 by /, "") : axes) +
    (hasUnitLength ? ", unit length" : limit ? ", with T² limit" : "");
  const label = selectColorLabel(series.labels, isEmbedding, () =>
    drawScatter(summary, series, timeline, hasUnitLength),
  );
  const groups = label ? groupByValue(label.values) : [];
  updateElement(
    getElement("scatter-legend"),
    groups.map(({ name, className }) => [name, className]),
    (entries) =>
      entries.map(([name, className]) =>
        createElement("li", { class: className }, createLabel(name)),
      ),
  );
  if (!buckets.length) return drawEmptyPlot(node, "No scores");
  const [rx, ry] = [0, 1].map((pc) => Math.sqrt(limit * (summary?.score_variances[pc] ?? 0)));
  const outlierBuckets = label ? [] : buckets.filter((i) => series.outliers[i] > 0);
  const getScoreValues = (score) => [
    ...getScaleBuckets(series).map((i) => series[score][i]),
    ...outlierBuckets.map((i) => series[`outlier_${score}`][i]),
  ];
  const pc1Scale = createScoreScale(getScoreValues("x"), rx);
  const plot = hasOneComponent
    ? drawAxes(node, timeline.createScale(getMaxTickCount(node, 120)), pc1Scale)
    : drawAxes(node, pc1Scale, createScoreScale(getScoreValues("y"), ry));
  const toPoint = (xs, ys) => (i) =>
    hasOneComponent
      ? [plot.x(timeline.getCoordinate(i)), plot.y(xs[i])]
      : [plot.x(xs[i]), plot.y(ys[i])];
  const addDots = (className, points) =>
    plot.addElement("path", { class: `dots ${className}`, d: buildDotsPath(points) });
  const samples = buckets.map(toPoint(series.x, series.y));
  const outliers = outlierBuckets.map(toPoint(series.outlier_x, series.outlier_y));
  if (!label) addDots("sample", samples);
  for (const { className, indices } of groups)
    addDots(
      `labelled ${className}`,
      indices.map((i) => samples[i]),
    );
  addDots("outlier", outliers);
  if (limit && hasOneComponent) {
    const lines = [rx, -rx].map((y) => `M${plot.left} ${plot.y(y)}H${plot.right}`);
    plot.addElement("path", { class: "limit", d: lines.join("") });
  } else if (limit) {
    const phase = Math.acos(summary.score_correlation);
    const angles = Array.from({ length: 97 }, (_, i) => (i * Math.PI) / 48);
    const ellipse = angles.map((angle) => [
      plot.x(rx * Math.cos(angle)),
      plot.y(ry * Math.cos(angle - phase)),
    ]);
    plot.addElement("path", { class: "limit", d: buildLinePath(ellipse) });
  }
  attachTooltip(node, [...outliers, ...samples], (index) => {
    if (index < outliers.length) return [...timeline.describeRow(outlierBuckets[index]), "Outlier"];
    const i = index - outliers.length;
    return [
      // Only a bucket's peak has a record id, and the sample is its first row.
      ...(series.rows[i] === 1
        ? timeline.describeRow(i)
        : [`A sample of ${formatPlural(series.rows[i], "row")}`]),
      label && `${label.name}: ${label.values[i] ?? "–"}`,
    ];
  });
}
