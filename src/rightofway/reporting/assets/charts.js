// The shared Plotly style of the report's and the viewer's charts.

function renderChart(element, { data, layout }) {
  const styleAxis = (axis) => ({
    gridcolor: "#e8ebee", zerolinecolor: "#aab3bc", automargin: true, fixedrange: true,
    ...axis, title: { standoff: 8, ...axis.title },
  });
  const styledLayout = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1b2530" },
    margin: { l: 50, r: 12, t: layout.showlegend ? 30 : 10, b: 42 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    ...layout, xaxis: styleAxis(layout.xaxis), yaxis: styleAxis(layout.yaxis),
  };
  return Plotly.react(element, data, styledLayout, { responsive: true, displayModeBar: false });
}
