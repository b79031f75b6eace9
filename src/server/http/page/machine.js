// The totals, the devices and the memory ledger. All but the devices' descriptions and warnings
// is read from /metrics, and so needs no token.

import { Cards } from "./chart.js";
import { bar, byId, make, named, quiet, show, swatch } from "./dom.js";
import { bytes, compact, duration, percent, whole } from "./format.js";

const LOAD_SAMPLES = 150;
// A use has the same colour in every ledger.
const USES = ["variables", "activations", "graphs", "staging", "processes", "connections", "calls"];
USES.push("streams", "files", "spare");

const cards = new Cards(byId("devices"));
let earlier;
let loads = new Map();

function ledger(title, metrics, side, labels) {
  const limit = metrics.sum(`${side}_memory_limit_bytes`, labels);
  const used = metrics.sum(`${side}_memory_used_bytes`, labels) || 0;
  const lines = USES.map((use, color) => {
    const size = metrics.sum(`${side}_memory_used_bytes`, { ...labels, use });
    return { use, color, size };
  }).filter((line) => line.size > 0);
  const entry = (line) => make("div", swatch(line.color), line.use, quiet(bytes(line.size)));
  return make(
    "div.ledger",
    make("div.title", title, make("span", bytes(used), limit > 0 && quiet(` of ${bytes(limit)}`))),
    bar(...lines.map((line) => [line.size / limit, line.color])),
    make("div.uses", lines.map(entry)),
  );
}

function hostCard(metrics) {
  const isShort = metrics.sum("host_memory_short") > 0;
  const shortage = "Other programs have left too little memory, so new work is held back.";
  return {
    key: "host memory",
    above: [ledger(make("h3", "Host memory"), metrics, "host")],
    below: [isShort && make("p.warning", shortage)],
  };
}

function deviceState(value, load) {
  if (value("device_drained")) return make("span.warning", "drained");
  if (!value("worker_running")) return quiet("idle");
  return make("span", percent(load), quiet(" busy"));
}

function deviceCard(metrics, device, described) {
  const value = (name) => metrics.sum(name, { device });
  const load = Math.min(metrics.rate(earlier, "device_busy_seconds_total", { device }), 1);
  const history = loads.get(device) ?? Array(LOAD_SAMPLES).fill(Number.NaN);
  const y = [...history.slice(1), load];
  const warnings = described?.warnings.map(named) ?? [];
  if (!described && value("device_warnings") > 0)
    warnings.push("It has warnings: sign in to read them.");
  const faults = value("worker_faults_total");
  if (faults > 0)
    warnings.push(`Its worker has failed ${faults === 1 ? "once" : `${faults} times`}.`);
  const card = `The whole card is ${percent(value("card_utilization_ratio"))} busy, and holds`;
  const held = value("card_memory_used_bytes");
  const title = make("h3", named(device), " ", quiet(named(described?.description ?? "")));
  return {
    key: device,
    curves: [{ label: "busy", color: 0, x: [...y.keys()], y }],
    above: [make("div.title", title, deviceState(value, load))],
    below: [
      ledger(quiet("Memory"), metrics, "device", { device }),
      held >= 0 &&
        make("p.quiet", `${card} ${bytes(held)} of ${bytes(value("card_memory_size_bytes"))}.`),
      ...warnings.map((warning) => make("p.warning", warning)),
    ],
  };
}

function totals(metrics) {
  const samples = metrics.rate(earlier, "training_samples_total");
  const figures = [
    ["Jobs running", whole(metrics.sum("jobs_running"))],
    ["Jobs queued", whole(metrics.sum("waiting", { queue: "jobs" }))],
    ["Models in memory", whole(metrics.sum("workspaces"))],
    ["Samples a second", samples >= 0 ? compact(samples) : "–"],
    ["Disk free", bytes(metrics.sum("disk_free_bytes"))],
    ["Up for", duration(Math.max(Date.now() / 1000 - metrics.sum("start_time_seconds"), 0))],
  ];
  return figures.map(([label, text]) => make("div.card", quiet(label), make("strong", text)));
}

/** `status` is GetStatus's response, if there is a token. */
export function drawMachine(metrics, status) {
  const devices = metrics
    .all("worker_running")
    .map((each, place) => deviceCard(metrics, each.labels.device, status?.devices[place]));
  show(byId("version"), metrics.all("build_info")[0]?.labels.version ?? "");
  show(byId("totals"), totals(metrics));
  cards.draw([hostCard(metrics), ...devices]);
  loads = new Map(devices.map((each) => [each.key, each.curves[0].y]));
  earlier = metrics;
}
