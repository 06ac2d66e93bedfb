// Draws each canvas from the data that the server put on it. Text on a canvas is never markup.
(() => {
  "use strict";

  const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
  const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
  const units = {
    cost: (value) => `$${digits.format(value)}`,
    latency_ms: (value) => (value < 1000 ? `${digits.format(value)} ms` : `${digits.format(value / 1000)} s`),
    count: (value) => whole.format(value),
  };
  let drawn = [];

  function draw(canvas) {
    const data = JSON.parse(canvas.dataset.chart);
    const style = getComputedStyle(canvas);
    const color = (name) => style.getPropertyValue(`--${name}`);
    const dots = (label, roles, name, pointRadius, pointStyle = "circle") => ({
      label,
      data: data.points.filter((point) => roles.includes(point.role)),
      backgroundColor: color(name),
      borderColor: color("card"),
      pointHoverRadius: pointRadius + 2,
      pointHitRadius: 4,
      pointRadius,
      pointStyle,
      clip: false,
    });
    const axis = (text, rest) => ({
      title: { display: true, text, color: color("muted") },
      grid: { color: color("faint"), tickLength: 0 },
      border: { display: false },
      ...rest,
    });
    const ticks = { color: color("muted"), padding: 8, maxTicksLimit: 6, maxRotation: 0 };
    const trialUnder = ([hit], chart) => hit && chart.data.datasets[hit.datasetIndex].data[hit.index].trial;
    const linked = (hits, chart) => canvas.dataset.trials && trialUnder(hits, chart) !== undefined;
    const datasets = [
      dots("Top ranked", ["best"], "good", 6.5),
      dots("Defaults", ["defaults"], "warn", 7, "rectRot"),
      dots("On the line", ["front"], "accent", 4.5),
      dots("Other trials", [""], "dot", 3.5),
      {
        data: data.line,
        showLine: true,
        stepped: true,
        borderColor: color("accent"),
        borderWidth: 2,
        pointRadius: 0,
        pointHitRadius: 0,
        pointHoverRadius: 0,
        clip: false,
      },
    ];
    return new Chart(canvas, {
      type: "scatter",
      data: { datasets: datasets.filter((set) => set.data.length) },
      options: {
        animation: false,
        maintainAspectRatio: false,
        layout: { padding: { top: 6, right: 8 } },
        interaction: { mode: "nearest", intersect: true },
        scales: {
          x: axis(data.x, {
            beginAtZero: true,
            ticks: { ...ticks, callback: units[data.unit], precision: data.unit === "count" ? 0 : undefined },
          }),
          y: axis(data.y, { grace: "5%", ticks }),
        },
        onHover: (event, hits, chart) => canvas.classList.toggle("pointing", Boolean(linked(hits, chart))),
        onClick: (event, hits, chart) => {
          if (linked(hits, chart)) location.assign(canvas.dataset.trials + trialUnder(hits, chart));
        },
        plugins: {
          legend: {
            position: "bottom",
            labels: { color: color("muted"), usePointStyle: true, boxHeight: 7, filter: (item) => item.text },
          },
          tooltip: {
            displayColors: false,
            filter: (item, place) => place === 0 && item.raw.notes,
            callbacks: {
              title: (items) => items.map(({ raw }) => `Trial ${raw.trial}`),
              label: ({ raw }) => `${data.y} ${digits.format(raw.y)} at ${units[data.unit](raw.x)}`,
              afterLabel: ({ raw }) => raw.notes,
            },
          },
        },
      },
    });
  }

  function drawAll() {
    drawn.forEach((chart) => chart.destroy());
    drawn = [...document.querySelectorAll("canvas[data-chart]")].map(draw);
  }

  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  document.addEventListener("refreshed", drawAll);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  drawAll();
})();
