// What each user has of the machine.

import { callForAll } from "./daemon.js";
import { bar, byId, make, named, quiet, show, table } from "./dom.js";
import { bytes, duration, percent, whole } from "./format.js";

// The daemon measures its directories for each call.
const REFRESH_SECONDS = 6;
const MAX_ROWS = 100;

let earlier = new Map();
let readAt = -Infinity;

function holding(title, field, format) {
  const cell = ({ [field]: { used, quota } }) => [
    format(used),
    quota > 0 && quiet(` of ${format(quota)}`),
  ];
  return { title, kind: "number", cell };
}

const COLUMNS = [
  { title: "User", kind: "text", cell: (user) => named(user.user) },
  { title: "Weight", kind: "number", cell: (user) => whole(user.weight) },
  { title: "Share now", cell: (user) => [bar([user.share, 0]), percent(user.share)] },
  { title: "Today", kind: "number", cell: (user) => duration(user.device_seconds) },
  holding("Jobs", "jobs", whole),
  holding("Host", "host_memory", bytes),
  holding("Device", "device_memory", bytes),
  holding("Disk", "disk", bytes),
];

export async function refreshUsers(deviceCount) {
  const now = performance.now() / 1000;
  if (now - readAt < REFRESH_SECONDS) return;
  const users = await callForAll("GetUsage", "users", { days: 1 });
  const gain = (user) => Math.max(user.device_seconds - earlier.get(user.user), 0);
  // Time is reported when a step ends, so the users' gains may add up to more than the clock's.
  const total = users.reduce((sum, user) => sum + (gain(user) || 0), 0);
  for (const user of users) user.share = gain(user) / Math.max((now - readAt) * deviceCount, total);
  earlier = new Map(users.map((user) => [user.user, user.device_seconds]));
  readAt = now;
  users.sort((a, b) => b.jobs.used - a.jobs.used || b.device_seconds - a.device_seconds);
  const more = users.length - MAX_ROWS;
  show(
    byId("users"),
    table(COLUMNS, users.slice(0, MAX_ROWS)),
    more > 0 && make("p.quiet", `${whole(more)} more have used less today.`),
  );
}
