// Statistics over time. `series` is the columns of series.py's buckets.

const GAP_FACTOR = 10; // a step this many times the median is a gap
const STATISTIC_NAMES = { anomaly: "Anomaly score", t2: "T²", spe: "SPE" };
const getBucketIndices = (series) => [...series.rows.keys()];

/** Buckets that determine an axis range: the classified ones if any, as early scores are unstable. */
function getScaleBuckets(series) {
  const classified = getBucketIndices(series).filter((i) => series.classified[i] > 0);
  return classified.length ? classified : getBucketIndices(series);
}

/** Splits the ascending `indices` into runs without a gap in `positions`. */
function splitAtGaps(indices, positions) {
  const steps = indices.slice(1).map((index, i) => positions[index] - positions[indices[i]]);
  const threshold = Math.max(GAP_FACTOR * getMedian(steps), 2000);
  // Rows that arrive in regular bursts have many such steps, of which only the longest are gaps.
  const longSteps = steps.filter((step) => step > threshold);
  const gap = longSteps.length > steps.length / 20 + 3 ? 3 * getMedian(longSteps) : threshold;
  const runs = [];
  indices.forEach((index, i) =>
    i === 0 || steps[i - 1] > gap ? runs.push([index]) : runs.at(-1).push(index),
  );
  return runs;
}

/**
 * The horizontal axis of the timelines. `range` is [from, to], or null for the extent of the rows.
 * Rows are spaced evenly if their times are so clustered that a time scale would hide them.
 */
function createTimeline(series, { hasTimes = true, range = null, describeRow, onZoom, alarms }) {
  const positions = series.peak_position;
  const order = getBucketIndices(series).sort((a, b) => positions[a] - positions[b]);
  const [low, last] = range ?? [positions[order[0]], positions[order.at(-1)]];
  const high = Math.max(last, low + 1);
  const occupied = new Set(positions.map((ms) => Math.floor((400 * (ms - low)) / (high - low))));
  const isOrdinal = hasTimes && occupied.size < Math.min(order.length / 8, 40);
  const ranks = [];
  order.forEach((index, rank) => (ranks[index] = rank));
  const formatPosition = hasTimes ? formatTimestamp : formatCount;
  const createScale = (tickCount) => {
    if (isOrdinal)
      return createBandScale(order.length, tickCount, (i) => formatPosition(positions[order[i]]));
    if (hasTimes) return createTimeScale(low, high, tickCount);
    const scale = createLinearScale(low, high, Math.max(tickCount, 2));
    return { ...scale, ticks: scale.ticks.filter(Number.isInteger), format: formatCount };
  };
  const findRank = (position, offset) =>
    1 +
    order.findLastIndex(
      (i) => positions[i] < position || (positions[i] === position && series.offset[i] < offset),
    );
  return {
    order,
    isOrdinal,
    createScale,
    describeRow,
    alarms,
    runs: hasTimes ? splitAtGaps(order, positions) : [order],
    getCoordinate: (index) => (isOrdinal ? ranks[index] : positions[index]),
    toCoordinate: (position, offset) => (isOrdinal ? findRank(position, offset) - 0.5 : position),
    zoom:
      onZoom &&
      ((...fractions) =>
        onZoom(
          ...fractions.map((fraction) => {
            if (!isOrdinal) return Math.round(low + fraction * (high - low));
            return positions[
              order[Math.min(Math.floor(fraction * order.length), order.length - 1)]
            ];
          }),
        )),
  };
}

function shadeInterval(plot, className, x0, x1, text) {
  const box = { x: x0, y: plot.top, width: Math.max(x1 - x0, 1.5), height: plot.bottom - plot.top };
  plot.addElement("rect", { class: className, ...box });
  if (box.width > 6.5 * text.length + 8)
    plot.addElement("text", { class: "tick", x: x0 + 6, y: plot.top + 13 }, text);
}

function shadePeriods(plot, series, timeline, hasAlarmLabels) {
  const getX = (index) => plot.x(timeline.getCoordinate(index));
  const positions = series.peak_position;
  const baseline = [];
  timeline.order.forEach((index, rank) => {
    if (series.classified[index]) return;
    if (rank === 0 || series.classified[timeline.order[rank - 1]]) baseline.push([index, index]);
    baseline.at(-1)[1] = index;
  });
  for (const [first, last] of baseline)
    shadeInterval(plot, "baseline", getX(first), getX(last), "baseline");
  // Alarms of different kinds overlap, so each kind has its own strip.
  const kinds = Object.keys(KIND_DESCRIPTIONS).filter((kind) =>
    timeline.alarms.some((alarm) => alarm.kind === kind),
  );
  for (const { from, to, kind, fromOffset, toOffset } of timeline.alarms) {
    const x0 = plot.x(timeline.toCoordinate(from, fromOffset ?? -Infinity));
    const x1 = plot.x(timeline.toCoordinate(to, toOffset ?? Infinity));
    if (x1 <= plot.left || x0 >= plot.right) continue;
    shadeInterval(plot, `period ${kind}`, x0, x1, "");
    if (!hasAlarmLabels) continue;
    const y = plot.top + 14 * kinds.indexOf(kind);
    plot.addElement("rect", {
      class: `period strip ${kind}`,
      x: x0,
      y,
      width: Math.max(x1 - x0, 2),
      height: 13,
      rx: 2,
    });
    if (x1 - x0 > 7 * kind.length + 6)
      plot.addElement("text", { class: "strip-label", x: x0 + 4, y: y + 10 }, kind);
  }
  timeline.runs.slice(1).forEach(([next], i) => {
    const previous = timeline.runs[i].at(-1);
    const text = `no rows for ${formatDuration(positions[next] - positions[previous])}`;
    const [x0, x1] = [getX(previous), getX(next)];
    shadeInterval(plot, "gap", x0, x1, text);
    if (timeline.isOrdinal && timeline.runs.length < 4)
      plot.addElement("text", { class: "tick end", x: x0 - 4, y: plot.top + 27 }, `${text} ›`);
  });
}

function drawLimitLegend(node, limit, isDownsampled) {
  updateElement(node, [formatNumber(limit), isDownsampled], () => [
    isDownsampled && createLegendEntry("mean", "mean"),
    isDownsampled && createLegendEntry("band", "maximum"),
    createLegendEntry("outlier", "outlier"),
    createLegendEntry("limit", limit === null ? "no limit" : `limit ${formatNumber(limit)}`),
  ]);
}

function drawStatistic(name, series, limit, timeline, emptyText) {
  const node = getElement(name);
  const [means, maxima] = [series[`${name}_mean`], series[`${name}_max`]];
  const hasValue = (i) => means[i] !== null && maxima[i] !== null;
  const buckets = timeline.order.filter(hasValue);
  drawLimitLegend(
    getElement(`${name}-key`),
    limit,
    series.rows.some((rows) => rows > 1),
  );
  if (!timeline.order.length) return drawEmptyPlot(node, emptyText);
  if (!buckets.length) return drawEmptyPlot(node, "These rows belong to the baseline");
  const maximum = Math.max(limit ?? 0, ...getScaleBuckets(series).map((i) => maxima[i]));
  if (maximum === 0) return drawEmptyPlot(node, "Zero for every row");
  const firstDecile = buckets.map((i) => means[i]).sort((a, b) => a - b)[
    Math.floor(buckets.length / 10)
  ];
  const reference = limit || maximum;
  const minimum = Math.max(Math.min(firstDecile / 2, reference / 4), reference / 1e4);
  const xScale = timeline.createScale(getMaxTickCount(node, timeline.isOrdinal ? 140 : 95));
  const plot = drawAxes(
    node,
    xScale,
    createLogScale(minimum, maximum * (name === "anomaly" ? 3 : 2)),
  );
  const getX = (i) => plot.x(timeline.getCoordinate(i));
  const toPoints = (values, indices) => indices.map((i) => [getX(i), plot.y(values[i])]);
  const runs = timeline.runs.map((run) => run.filter(hasValue)).filter((run) => run.length);
  const addPath = (className, parts) =>
    plot.addElement("path", { class: className, d: [parts].flat().join("") });
  shadePeriods(plot, series, timeline, name === "anomaly");
  addPath(
    "band",
    runs.map((run) => buildLinePath([...toPoints(maxima, run), ...toPoints(means, run).reverse()])),
  );
  addPath(
    "mean",
    runs.map((run) => buildLinePath(toPoints(means, run))),
  );
  addPath(
    "dots sample",
    buildDotsPath(toPoints(means, runs.filter((run) => run.length < 3).flat())),
  );
  if (limit !== null) addPath("limit", `M${plot.left} ${plot.y(limit)}H${plot.right}`);
  // Limits change as the model learns, so only rows that the worker flagged are marked.
  const overLimit = buckets.filter(
    (i) => series.outliers[i] > 0 && limit !== null && maxima[i] > limit,
  );
  addPath("dots outlier", buildDotsPath(toPoints(maxima, overLimit)));
  const points = toPoints(maxima, buckets).map((point) => [...point, 0.15]);
  attachTooltip(node, points, (rank) => {
    const i = buckets[rank];
    return [
      ...timeline.describeRow(i),
      `${STATISTIC_NAMES[name]} ${formatNumber(maxima[i])}`,
      series.rows[i] > 1 &&
        `Peak of ${formatPlural(series.rows[i], "row")}: mean ${formatNumber(means[i])}, ` +
          formatPlural(series.outliers[i], "outlier"),
    ];
  });
  const toFraction = (x) => Math.min(Math.max((x - plot.left) / (plot.right - plot.left), 0), 1);
  if (timeline.zoom) attachBrush(node, plot, (...xs) => timeline.zoom(...xs.map(toFraction)));
}

/** Scores of release 0.1 have no anomaly score, so it is derived from the current limits. */
function withAnomalyScores(series, limits) {
  const derive = (suffix) =>
    series[`anomaly_${suffix}`].map((value, i) => {
      if (value !== null || !series.classified[i] || !limits) return value;
      const getRatio = (name) => (limits[name] ? series[`${name}_${suffix}`][i] / limits[name] : 0);
      return Math.max(getRatio("t2"), getRatio("spe"));
    });
  return { ...series, anomaly_mean: derive("mean"), anomaly_max: derive("max") };
}

function drawTimelines(summary, series, timeline, emptyText) {
  const limits = summary?.limits;
  getElement("anomaly-note").textContent =
    "above 1 is an outlier" + (timeline.isOrdinal ? "; rows are in order, not to time scale" : "");
  updateElement(getElement("warnings"), summary?.warnings ?? [], (warnings) =>
    warnings.map((text) => createElement("li", {}, text)),
  );
  drawStatistic("anomaly", withAnomalyScores(series, limits), 1, timeline, emptyText);
  drawStatistic("t2", series, limits?.t2 ?? null, timeline, emptyText);
  drawStatistic("spe", series, limits?.spe ?? null, timeline, emptyText);
}
