// The scree plot and the cumulative variance plot.

function computeCumulativeSums(ratios) {
  let total = 0;
  return ratios.map((ratio) => (total += ratio));
}

function drawRatioAxes(node, n, maximum) {
  const ratioScale = {
    ...createLinearScale(0, maximum, 5),
    format: (ratio) => `${formatNumber(100 * ratio)}%`,
  };
  return drawAxes(
    node,
    createBandScale(n, getMaxTickCount(node, n > 6 ? 22 : 32), (i) =>
      n > 6 ? `${i + 1}` : `PC${i + 1}`,
    ),
    ratioScale,
  );
}

function drawScree(kept, discarded) {
  const [node, ratios] = [getElement("scree"), [...kept, ...discarded]];
  getElement("scree-note").textContent = discarded.length
    ? "grey is not kept"
    : "share of variance";
  if (!ratios.length) return drawEmptyPlot(node, "No components yet");
  const plot = drawRatioAxes(node, ratios.length, 1.15 * Math.max(...ratios) || 1);
  const bandWidth = (plot.right - plot.left) / ratios.length;
  const width = Math.min(bandWidth * 0.72, 44);
  ratios.forEach((ratio, i) => {
    const y = plot.y(ratio);
    plot.addElement("rect", {
      class: i < kept.length ? "column" : "column discarded",
      x: plot.x(i) - width / 2,
      y,
      width,
      height: plot.bottom - y,
      rx: 2,
    });
    if (bandWidth > 42 || (bandWidth > 20 && i < kept.length))
      plot.addElement(
        "text",
        { class: "value middle", x: plot.x(i), y: y - 5 },
        formatPercent(ratio, bandWidth > 34 ? 1 : 0),
      );
  });
  const points = ratios.map((_, i) => [plot.x(i)]);
  attachTooltip(node, points, (i) => [`PC${i + 1}`, formatPercent(ratios[i], 2)]);
}

/** `curves` is a list of {label, ratios}. A legend is drawn if there are several. */
function drawCumulative(curves) {
  const node = getElement("cumulative");
  const n = Math.max(...curves.map((curve) => curve.ratios.length));
  if (!n) return drawEmptyPlot(node, "No components yet");
  const plot = drawRatioAxes(node, n, 1.1);
  const totals = curves.map((curve) => computeCumulativeSums(curve.ratios));
  totals.forEach((ratios, index) => {
    if (!ratios.length) return;
    const points = ratios.map((ratio, i) => [plot.x(i), plot.y(ratio)]);
    plot.addElement("path", { class: getSeriesClass(index), d: buildLinePath(points) });
    if (n <= 40)
      plot.addElement("path", { class: `dots ${getSeriesClass(index)}`, d: buildDotsPath(points) });
  });
  if (curves.length === 1) {
    const total = totals[0].at(-1);
    const attributes = {
      class: "value end",
      x: Math.min(plot.x(n - 1) + 16, plot.right),
      y: plot.y(total) - 8,
    };
    plot.addElement("text", attributes, formatPercent(total));
  } else {
    updateElement(getElement("legend"), curves, () =>
      curves.map((curve, index) =>
        createElement("li", { class: getSeriesClass(index) }, createLabel(curve.label)),
      ),
    );
  }
  const points = Array.from({ length: n }, (_, i) => [plot.x(i)]);
  attachTooltip(node, points, (i) => [
    formatPlural(i + 1, "component"),
    ...curves.flatMap((curve, s) =>
      i < totals[s].length ? [`${formatPercent(totals[s][i])}: ${curve.label}`] : [],
    ),
  ]);
}

/** `subsets` is a list of {label, ratios}. */
function drawSpectrum(summary, subsets = []) {
  const ratios = summary?.variance_ratios ?? [];
  // A model without a spectrum or loadings, such as an embedding, has only the score plot.
  for (const card of document.querySelectorAll(".linear"))
    card.hidden = !!summary && !ratios.length;
  drawScree(ratios, summary?.discarded_ratios ?? []);
  drawCumulative([{ label: "all features", ratios }, ...subsets]);
  drawLoadings(summary);
}
