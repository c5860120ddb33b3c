// The lists, the keys and the requests. Names reach the page as text, never as markup.

import { Editor } from "./editor.js";
import { layers } from "./overlay.js";

const $ = (id) => document.getElementById(id);
const at = { groupPage: 0, group: 0, page: 0, photo: null };
const editor = new Editor($("editor"), (photo, mark) => act(() => sendMark(photo, mark)));
let overview, state, offered, timer;
let queue = Promise.resolve();
let refreshes = 0;
let actions = 0; // Those that are not yet answered and shown.
let answered = ""; // The status that the server gave last.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function request(address, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, sent).catch(() => {
    throw new Error("The review has stopped, and this was not saved. Run `cbnc review` again.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function say(text) {
  Object.assign($("message"), { textContent: text ?? "", hidden: !text });
}

// What the server said before an action does not hold for it.
function showStatus(status = answered) {
  answered = status;
  $("status").textContent = actions ? "Working…" : status;
}

function fail(error) {
  say(error.message);
  showStatus("Stopped");
}

// Actions go one at a time, in the order in which they were made.
function act(action) {
  actions++;
  showStatus();
  queue = queue
    .then(() => say())
    .then(action)
    .catch((error) => say(error.message))
    .then(refresh)
    .catch(fail)
    .then(() => {
      actions--;
      showStatus();
    });
}

const current = () => state.photos.find((photo) => photo.id === at.photo) ?? state.photos[0];

async function refresh() {
  clearTimeout(timer);
  const turn = ++refreshes;
  const answers = await Promise.all([`groups?page=${at.groupPage}`, `groups/${at.group}?page=${at.page}`].map((a) => request(a)));
  if (turn !== refreshes) return;
  [overview, state] = answers;
  const isBusy = !state.error && (state.pending || !state.ready);
  if (isBusy) timer = setTimeout(() => refresh().catch(fail), 250);
  if (state.error) say(state.error);
  showGroups();
  showPhotos();
  if (state.ready && offered !== at.group) showOffers().catch((error) => say(error.message));
  const status = !isBusy ? "All saved" : state.ready ? "Saved; masks are following" : "Reading this group";
  if (isBusy) showStatus(status);
  await showCurrent();
  if (turn === refreshes) showStatus(status);
}

function pager(id, page, pages, turnTo) {
  const button = (text, to) => element("button", { disabled: to < 0 || to >= pages, onclick: () => act(() => turnTo(to)) }, text);
  if ($(id).dataset.shown === `${page}/${pages}`) return;
  $(id).dataset.shown = `${page}/${pages}`;
  $(id).replaceChildren(...(pages > 1 ? [button("‹", page - 1), `${page + 1} of ${pages}`, button("›", page + 1)] : []));
}

// Elements stay in place while they are the same things, or a click could fall between two of them.
function keyed(parent, things, make) {
  const key = things.map((thing) => thing.id).join();
  if (parent.dataset.key !== key) parent.replaceChildren(...things.map(make));
  parent.dataset.key = key;
  return things.map((thing, index) => [thing, parent.children[index]]);
}

function highlight(button, isCurrent) {
  if (isCurrent && button.ariaCurrent !== "true") button.scrollIntoView({ block: "nearest", inline: "nearest" });
  button.ariaCurrent = isCurrent;
}

function showGroups() {
  document.title = `Review: ${($("title").textContent = overview.title)}`;
  Object.assign($("progress"), { max: overview.photos, value: overview.judged });
  $("count").textContent = `${overview.judged.toLocaleString()} of ${overview.photos.toLocaleString()} reviewed`;
  const make = ({ id, name, photos, certainty }) =>
    element(
      "button",
      { title: `${name}: certainty ${certainty.toFixed(2)}`, onclick: () => act(() => open(id)) },
      element("span", {}, name),
      element("small", {}, photos.toLocaleString()),
      element("progress", { max: photos }),
    );
  for (const [group, button] of keyed($("groups"), overview.groups, make)) {
    highlight(button, group.id === at.group);
    button.lastChild.value = group.judged;
  }
  pager("group-pages", at.groupPage, overview.pages, (page) => (at.groupPage = page));
}

function showPhotos() {
  const make = ({ id, name }) =>
    element("button", { title: name, ariaLabel: name, onclick: () => act(() => (at.photo = id)) }, element("canvas"));
  for (const [photo, button] of keyed($("photos"), state.photos, make)) {
    highlight(button, photo.id === current().id);
    if (photo.verdict) button.dataset.verdict = photo.verdict;
    else delete button.dataset.verdict;
    if (button.dataset.wanted !== photo.mask) showThumbnail(photo, button);
  }
  pager("photo-pages", at.page, state.pages, (page) => open(at.group, page));
}

async function showThumbnail(photo, button) {
  button.dataset.wanted = photo.mask;
  const loaded = await layers(photo, "small").catch(() => null); // A newer mask has taken its place.
  if (!loaded || button.dataset.wanted !== photo.mask) return;
  const canvas = Object.assign(button.firstChild, { width: loaded[0].width, height: loaded[0].height });
  for (const layer of loaded) canvas.getContext("2d").drawImage(layer, 0, 0, canvas.width, canvas.height);
  button.dataset.mask = photo.mask;
}

async function showCurrent() {
  const photo = current();
  at.photo = photo.id;
  $("name").textContent = photo.name;
  const notes = { user: "edited by you", example: "marked by you", model: `certainty ${photo.certainty.toFixed(2)}` };
  $("note").textContent = photo.status === "absent" ? "object absent" : notes[photo.source];
  $("approve").ariaPressed = photo.verdict === "approved";
  $("reject").ariaPressed = photo.verdict === "rejected";
  $("clear").disabled = !photo.can_clear;
  await editor.show(photo).catch(() => state.pending || say(`${photo.name} or its mask cannot be read.`));
}

async function showOffers() {
  const group = (offered = at.group);
  const { offers } = await request(`groups/${group}/offers`);
  if (group !== at.group) return;
  const cards = Array.from({ length: offers }, (_, offer) => {
    const address = `groups/${group}/offers/${offer}`;
    const pick = (adds) => () => act(() => request(address, { adds }));
    return element(
      "div",
      {},
      element("button", { className: "pick", title: "This instead", onclick: pick(false) }, element("img", { src: address, alt: "This instead" })),
      element("button", { className: "add", title: "This as well", onclick: pick(true) }, "+ Add"),
    );
  });
  $("offers").replaceChildren(...(offers ? cards : ["These photos share nothing else."]));
}

async function open(group, page = 0) {
  if (group !== offered) {
    offered = null;
    $("offers").replaceChildren("Looking…");
  }
  state = await request(`groups/${group}?page=${page}`, {});
  Object.assign(at, { group, page, groupPage: state.listed_on, photo: (state.photos.find((p) => !p.verdict) ?? state.photos[0]).id });
}

async function stepGroup(by) {
  if (at.group + by >= 0 && at.group + by < overview.count) await open(at.group + by);
}

async function step(by) {
  const next = state.photos[state.photos.indexOf(current()) + by];
  if (next) at.photo = next.id;
  else if (at.page + by >= 0 && at.page + by < state.pages) await open(at.group, at.page + by);
  else if (by > 0) await stepGroup(1);
}

async function sendMark(photo, mark) {
  const answer = await request(`photos/${photo.id}/marks`, { mark });
  if (answer.id === at.photo) await editor.show(answer).catch(() => null);
}

// A verdict is on the mask that is on the screen. The same verdict again takes it back.
async function judge(verdict) {
  const { id, verdict: former } = current();
  if (editor.photo?.id !== id) return;
  await request("verdicts", { verdict: former === verdict ? null : verdict, photos: [{ id, mask: editor.photo.mask }] });
  if (former !== verdict) await step(1);
}

async function approveAll() {
  const shown = state.photos.map(({ id, verdict }, index) => ({ id, verdict, mask: $("photos").children[index].dataset.mask }));
  await request("verdicts", { verdict: "approved", photos: shown.filter((photo) => !photo.verdict && photo.mask) });
}

async function undo() {
  const { group, page, photo } = await request("undo", { photo: at.photo });
  if (photo === undefined) return;
  if (group !== at.group || page !== at.page) await open(group, page);
  at.photo = photo;
}

function choose(tool) {
  editor.tool = tool;
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  $("radius").style.visibility = ["brush", "erase"].includes(tool) ? "visible" : "hidden";
}

const buttons = {
  approve: () => act(() => judge("approved")),
  reject: () => act(() => judge("rejected")),
  "approve-all": () => act(approveAll),
  undo: () => act(undo),
  clear: () => act(() => sendMark(current(), null)),
  in: () => editor.zoom(1.5),
  out: () => editor.zoom(1 / 1.5),
  fit: () => editor.zoom(0),
};
const keys = {
  a: buttons.approve,
  x: buttons.reject,
  z: buttons.undo,
  "+": buttons.in,
  "=": buttons.in,
  "-": buttons.out,
  0: buttons.fit,
  arrowleft: () => act(() => step(-1)),
  arrowright: () => act(() => step(1)),
  arrowup: () => act(() => stepGroup(-1)),
  arrowdown: () => act(() => stepGroup(1)),
};
for (const [id, onclick] of Object.entries(buttons)) $(id).onclick = onclick;
for (const button of document.querySelectorAll("[data-tool]")) {
  button.onclick = keys[button.dataset.tool[0]] = () => choose(button.dataset.tool);
}
$("radius").oninput = (event) => (editor.radius = event.target.valueAsNumber);
onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isBrowsers || !Object.hasOwn(keys, key) || (event.repeat && "ax".includes(key))) return;
  event.preventDefault();
  keys[key]();
};

choose("keep");
act(() => open(0));
