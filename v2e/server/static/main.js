// The search form, the results, and the operator's relevance feedback.

import {
  $,
  createElement,
  fetchJson,
  formatCaption,
  formatCount,
  formatDuration,
  formatSightingTime,
  getCameraName,
  getThumbnailUrl,
  isTimeEstimated,
  setMessage,
} from "./common.js";
import { createQueryImage } from "./cropper.js";
import { confirmAndRemove, saveReport, showComparison } from "./dialogs.js";
import { playSighting } from "./player.js";
import { renderTimeline } from "./timeline.js";

const PAGE_SIZE = 12;
const feedbackById = new Map(); // sighting ID -> {sighting, isPositive}
let queryImages = [];
let results = [];
let isRanked = false; // false while the page lists the latest sightings
let requestedCount = PAGE_SIZE;
let pendingComparison = null; // the first sighting of a pair, until the second is selected
let latestRequestId = 0; // the responses to earlier requests are ignored
let limits;

const getIds = (sightings) => sightings.map((sighting) => sighting.id);
const getMaxFileMegabytes = () => Math.floor(limits.megabytes * 0.74); // base64 adds a third
const getSelectedCameras = () => [...document.querySelectorAll("#cameras :checked")].map((checkbox) => checkbox.value);

function getLabeledSightings(isPositive) {
  return [...feedbackById.values()].filter((feedback) => feedback.isPositive === isPositive).map(({ sighting }) => sighting);
}

function getFeedbackClass({ id }) {
  if (!feedbackById.has(id)) return "";
  return feedbackById.get(id).isPositive ? "is-positive" : "is-negative";
}

// Wraps an event handler, so that its error is shown above the results.
const withErrorDisplay = (handler) => async (...args) => {
  setMessage("#error", "");
  try {
    await handler(...args);
  } catch (error) {
    setMessage("#error", error.message);
    $("#error").scrollIntoView({ block: "nearest" });
  }
};

async function loadInfo() {
  const info = await fetchJson("info");
  const cameras = info.cameras.map((camera) => camera.name).filter((name) => name !== null);
  const summary = [info.name, formatCount(info.sightings, "sighting"), formatCount(cameras.length, "camera")];
  if (info.generated_data) summary.push("its model was trained on synthetic images");
  $("#gallery-summary").textContent = summary.join(" · ");
  limits = info.limits;
  $("#limits").textContent = `Up to ${limits.pictures}, of ${getMaxFileMegabytes()} MB in all.`;
  $("#description").disabled = !info.can_describe;
  $("#description-unavailable").hidden = info.can_describe;
  renderCameraFilter(cameras);
}

function renderCameraFilter(cameras) {
  $("#cameras").hidden = cameras.length < 2;
  const container = $("#cameras .choices");
  const renderedCameras = [...container.querySelectorAll("input")].map((checkbox) => checkbox.value);
  if (JSON.stringify(renderedCameras) === JSON.stringify(cameras)) return;
  const selectedCameras = getSelectedCameras();
  const createChoice = (value) => {
    const checkbox = createElement("input", { type: "checkbox", value, checked: selectedCameras.includes(value) });
    return createElement("label", {}, checkbox, value);
  };
  container.replaceChildren(...cameras.map(createChoice));
}

// Searches by the form's query. Without a query, lists the latest sightings.
async function runSearch(count = PAGE_SIZE) {
  const requestId = ++latestRequestId;
  const [since, until, description] = ["#since", "#until", "#description"].map((selector) => $(selector).value.trim());
  const query = { pictures: queryImages.map((image) => image.data), description, like: getIds(getLabeledSightings(true)) };
  const hasQuery = Boolean(description || query.pictures.length || query.like.length);
  const filters = { since, until, top: Math.min(count, limits.hits) };
  const cameras = getSelectedCameras();
  $("#results").ariaBusy = "true";
  $("#title").textContent = "Searching…";
  for (const selector of ["#result-summary", "#ignored-words", "#notice"]) setMessage(selector, "");
  try {
    const listParameters = new URLSearchParams([...Object.entries(filters), ...cameras.map((name) => ["camera", name])]);
    const response = hasQuery
      ? await fetchJson("search", { ...query, ...filters, camera: cameras, unlike: getIds(getLabeledSightings(false)) })
      : await fetchJson(`sightings?${listParameters}`);
    if (requestId !== latestRequestId) return;
    results = hasQuery ? response.hits : response;
    isRanked = hasQuery;
    requestedCount = filters.top;
    pendingComparison = null;
    renderSummary(response, Boolean(since || until || cameras.length));
  } catch (error) {
    if (requestId !== latestRequestId) return;
    results = [];
    $("#title").textContent = "No search was made";
    throw error;
  } finally {
    if (requestId === latestRequestId) {
      $("#results").ariaBusy = "false";
      renderResults();
    }
  }
  await loadInfo();
}

function renderSummary(response, isFiltered) {
  if (!results.length) {
    $("#title").textContent = "No sightings";
    const advice = feedbackById.size ? "You have marked them all." : "The gallery is empty. Add videos with v2e index.";
    setMessage("#result-summary", isFiltered ? "There are none for these cameras and times. Try a wider period." : advice);
  } else if (!isRanked) {
    $("#title").textContent = "Latest sightings";
    setMessage("#result-summary", "Add an image or a description, or mark someone below as right and search again.");
  } else {
    $("#title").textContent = `Best ${results.length} of ${formatCount(response.searched, "sighting")}`;
    setMessage("#result-summary", describeMatchDecision(response));
    if (response.ignored.length) setMessage("#ignored-words", `Words that were not used: ${response.ignored.join(", ")}`);
  }
}

function describeMatchDecision({ hits, verdict }) {
  if (hits.some((hit) => hit.same_person)) return "Those labeled Likely are much closer than different people usually are. Check them.";
  if (verdict.startsWith("Nobody is close")) return "Nobody is a close match. The person may not be in this gallery.";
  return "The closest come first, whether or not the person is here. Check them by eye.";
}

function renderResults() {
  $("#result-list").replaceChildren(...results.map(createResultItem));
  $("#show-more").hidden = results.length < requestedCount || requestedCount >= limits.hits;
  renderFeedback();
}

function createResultItem(sighting, index) {
  const item = $("#result-template").content.firstElementChild.cloneNode(true);
  const isVideo = sighting.start !== null;
  const badge = sighting.same_person ? "Likely" : sighting.looks_alike ? "Similar" : "";
  item.dataset.id = sighting.id;
  $("img", item).src = getThumbnailUrl(sighting);
  $(".rank", item).textContent = index + 1;
  Object.assign($(".badge", item), { textContent: badge, hidden: !badge });
  const seconds = (Date.parse(sighting.until) - Date.parse(sighting.time)) / 1000;
  $(".duration", item).textContent = isVideo ? `▶ ${formatDuration(Math.max(1, seconds))}` : "";
  $(".camera", item).textContent = getCameraName(sighting);
  $(".timestamp", item).textContent = formatSightingTime(sighting);
  if (isTimeEstimated(sighting)) $(".timestamp", item).title = "Guessed from the file's modification time";
  $(".preview", item).ariaLabel = `${isVideo ? "Play" : "View"} number ${index + 1}: ${formatCaption(sighting)}. ${badge}`;
  $(".preview", item).onclick = withErrorDisplay(() => openSighting(sighting));
  $(".positive", item).onclick = () => toggleFeedback(sighting, true);
  $(".negative", item).onclick = () => toggleFeedback(sighting, false);
  $(".compare", item).onclick = withErrorDisplay(() => selectForComparison(sighting));
  $(".remove", item).onclick = withErrorDisplay(() => removeSighting(sighting));
  return item;
}

// Updates the existing result items, so that the keyboard focus is preserved.
function renderFeedback() {
  results.forEach((sighting, index) => {
    const item = $("#result-list").children[index];
    const feedbackClass = getFeedbackClass(sighting);
    item.className = `result ${feedbackClass}`;
    $(".positive", item).ariaPressed = feedbackClass === "is-positive";
    $(".negative", item).ariaPressed = feedbackClass === "is-negative";
    $(".compare", item).ariaPressed = pendingComparison?.id === sighting.id;
  });
  const positives = getLabeledSightings(true);
  const negativeCount = feedbackById.size - positives.length;
  renderTimeline(results, isRanked ? positives : [], getFeedbackClass, withErrorDisplay(openSighting));
  $("#feedback").hidden = !feedbackById.size;
  $("#feedback-count").textContent = `${positives.length} right, ${negativeCount} wrong. A new search leaves them out.`;
  $("#save-report").disabled = !positives.length;
  const createItem = (sighting) =>
    createThumbnailItem({
      src: getThumbnailUrl(sighting),
      alt: formatCaption(sighting),
      onClick: withErrorDisplay(() => openSighting(sighting)),
      removeLabel: "Unmark",
      onRemove: () => toggleFeedback(sighting, true),
    });
  $("#positives").replaceChildren(...positives.map(createItem));
}

function createThumbnailItem({ src, alt, onClick, removeLabel, onRemove }) {
  const image = createElement("img", { src, alt });
  const imageButton = createElement("button", { type: "button", onclick: onClick, title: alt }, image);
  const removeButton = createElement("button", { type: "button", onclick: onRemove }, removeLabel);
  return createElement("li", {}, imageButton, removeButton);
}

function toggleFeedback(sighting, isPositive) {
  if (feedbackById.get(sighting.id)?.isPositive === isPositive) feedbackById.delete(sighting.id);
  else feedbackById.set(sighting.id, { sighting, isPositive });
  renderFeedback();
}

async function openSighting(sighting) {
  const frame = await playSighting(sighting, limits.clip_seconds);
  const image = frame && (await createQueryImage(frame, true));
  if (!image) return;
  feedbackById.clear(); // the query is now a different person
  $("#description").value = "";
  await setQueryImages([image]);
}

async function selectForComparison(sighting) {
  const first = pendingComparison;
  pendingComparison = first ? null : sighting;
  setMessage("#notice", pendingComparison ? "Now press Compare on a second sighting." : "");
  renderFeedback();
  if (first && first.id !== sighting.id) await showComparison([first, sighting]);
}

async function removeSighting(sighting) {
  if (!(await confirmAndRemove(sighting))) return;
  feedbackById.delete(sighting.id);
  await runSearch(requestedCount);
  setMessage("#notice", "The sighting was removed.");
  $("#results").focus();
}

async function setQueryImages(images) {
  queryImages = images;
  const replaceImage = (target, ...replacements) =>
    setQueryImages(queryImages.flatMap((image) => (image === target ? replacements : [image])));
  const cropImage = async (image) => replaceImage(image, (await createQueryImage(image.original, true)) ?? image);
  const createItem = (image) =>
    createThumbnailItem({
      src: image.url,
      alt: "Draw a box",
      onClick: withErrorDisplay(() => cropImage(image)),
      removeLabel: "Take out",
      onRemove: withErrorDisplay(() => replaceImage(image)),
    });
  $("#query-images").replaceChildren(...queryImages.map(createItem));
  await runSearch();
}

async function addFiles(files) {
  const addedImages = [];
  for (const file of files) {
    if (!file.type.startsWith("image/")) throw new Error(`${file.name} is not an image. Use a JPEG or PNG file.`);
    if (queryImages.length + addedImages.length >= limits.pictures) throw new Error(`A search takes up to ${limits.pictures} images.`);
    if (file.size > getMaxFileMegabytes() * 2 ** 20) throw new Error(`${file.name} is larger than ${getMaxFileMegabytes()} MB.`);
    const image = await createQueryImage(file);
    if (image) addedImages.push(image);
  }
  if (addedImages.length) await setQueryImages([...queryImages, ...addedImages]);
}

async function searchAndScroll() {
  await runSearch();
  if ($("#results").offsetTop > innerHeight / 3) $("#results").scrollIntoView(); // on a tablet, the results are below the form
}

$("#search").onsubmit = (event) => {
  event.preventDefault();
  withErrorDisplay(searchAndScroll)();
};
$("#description").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("#search").requestSubmit();
};
$("#cameras").onchange = withErrorDisplay(() => runSearch());
$("#refine-search").onclick = withErrorDisplay(searchAndScroll);
$("#show-more").onclick = withErrorDisplay(() => runSearch(2 * requestedCount));
$("#reset-search").onclick = withErrorDisplay(async () => {
  $("#search").reset();
  feedbackById.clear();
  await setQueryImages([]);
});
$("#save-report").onclick = withErrorDisplay(async () => {
  const isSaved = await saveReport(getIds(getLabeledSightings(true)));
  if (isSaved) setMessage("#notice", "The report is in your downloads, as sightings.html.");
});
$("#add-image").onclick = () => $("#file-input").click();
$("#file-input").onchange = withErrorDisplay(({ target }) => addFiles([...target.files]).finally(() => (target.value = "")));
document.onpaste = withErrorDisplay(({ clipboardData }) => addFiles([...clipboardData.files]));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  withErrorDisplay(addFiles)([...event.dataTransfer.files]);
};

withErrorDisplay(() => loadInfo().then(() => runSearch()))();
