// Signs in and out, and refreshes the page for as long as it can be seen.

import { chosen } from "./comparison.js";
import {
  call,
  forgetToken,
  hasToken,
  keepToken,
  Metrics,
  maySendToken,
  Outage,
  Refusal,
} from "./daemon.js";
import { announce, byId, named, quiet, show } from "./dom.js";
import { keepHistories } from "./history.js";
import { listenToJobs, refreshJobs } from "./jobs.js";
import { drawMachine } from "./machine.js";
import { refreshRuns, shownRunKeys } from "./runs.js";
import { refreshUsers } from "./users.js";

// A pause is this many times as long as the refresh before it, within the bounds. So a page asks
// less often of a daemon that is busy or has many jobs.
const PAUSE_FACTOR = 5;
const MIN_PAUSE_MILLISECONDS = 2000;
const MAX_PAUSE_MILLISECONDS = 10000;
const REFUSAL_KEY = "recurd-refusal";

let isWanted = false;
let endPause = () => {};
let version;

function refreshSoon() {
  isWanted = true;
  endPause();
}

/** Loading the page anew leaves nothing of the user's in it. */
function signOut(reason = "") {
  forgetToken();
  sessionStorage.setItem(REFUSAL_KEY, reason);
  location.reload();
}

function drawAccount(status) {
  byId("account").hidden = byId("work").hidden = !status;
  byId("sign-in").hidden = byId("invitation").hidden = hasToken() || !maySendToken;
  if (status) show(byId("user"), named(status.user), status.is_admin && quiet(" (admin)"));
}

async function refresh() {
  const metrics = await Metrics.read();
  // After an upgrade, a page that was left open takes the new scripts.
  const served = metrics.all("build_info")[0]?.labels.version;
  version ??= served;
  if (version !== served) location.reload();
  const status = hasToken() ? await call("GetStatus") : undefined;
  drawAccount(status);
  drawMachine(metrics, status);
  if (!status) return;
  await refreshUsers(status.devices.length);
  await refreshJobs(metrics.sum("jobs_ended_total"));
  await refreshRuns();
  keepHistories([...shownRunKeys(), ...chosen.keys()]);
}

/** Why it failed, or "" if it did not. */
async function tryRefresh() {
  try {
    await refresh();
    return "";
  } catch (failure) {
    if (failure instanceof Refusal && [401, 403].includes(failure.status)) signOut(failure.message);
    if (failure instanceof Refusal) return `The daemon says: ${failure.message}`;
    if (failure instanceof Outage) return "The daemon does not answer. The page keeps trying.";
    reportError(failure);
    return `The page has a fault: ${failure}`;
  }
}

async function keepRefreshing() {
  for (;;) {
    const started = performance.now();
    isWanted = false;
    const outage = document.hidden ? "" : await tryRefresh();
    announce(byId("outage"), outage);
    document.querySelector("main").classList.toggle("stale", Boolean(outage));
    const pause = Math.max(PAUSE_FACTOR * (performance.now() - started), MIN_PAUSE_MILLISECONDS);
    await new Promise((resolve) => {
      endPause = resolve;
      setTimeout(resolve, isWanted ? 0 : Math.min(pause, MAX_PAUSE_MILLISECONDS));
    });
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  const fitsHeader = /^[!-~]{1,1024}$/.test(token);
  byId("token").value = "";
  announce(byId("refusal"), fitsHeader ? "" : "That is no token. Check that it was copied whole.");
  if (fitsHeader && maySendToken) keepToken(token);
  refreshSoon();
});
byId("sign-out").addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", refreshSoon);
listenToJobs(refreshSoon);

byId("plain-text").hidden = maySendToken;
byId("secure-link").href =
  `https://${location.hostname}:${location.port || 80}${location.pathname}`;
announce(byId("refusal"), sessionStorage.getItem(REFUSAL_KEY) ?? "");
sessionStorage.removeItem(REFUSAL_KEY);
drawAccount();
keepRefreshing();
