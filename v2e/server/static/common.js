// DOM, API and formatting helpers. Text is only inserted as text nodes, never as HTML.

export const $ = (selector, root = document) => root.querySelector(selector);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Sets an element's text, and hides the element if the text is empty.
export function setMessage(selector, text) {
  Object.assign($(selector), { textContent: text, hidden: !text });
}

const MESSAGE_BY_STATUS = {
  403: "This page's address is out of date. Open the one that v2e serve printed last.",
  404: "That sighting is no longer in the gallery.",
  409: "The gallery is being updated just now. Try again when that has finished.",
};
const LABEL_BY_PARAMETER = new Map([["since", '"From"'], ["until", '"To"']]);

// API errors name parameters in backticks. The page shows the label of the form field instead, or the bare name.
const formatApiError = (message) => message.replace(/`([^`]+)`/g, (_, name) => LABEL_BY_PARAMETER.get(name) ?? name);

// Resolves to the response, or throws an Error whose message is for the operator.
export async function fetchApi(path, body, method = body ? "POST" : "GET") {
  let response;
  try {
    response = await fetch(`api/${path}`, { method, body: body && JSON.stringify(body), referrerPolicy: "same-origin" });
  } catch {
    throw new Error("The search program is not answering. Check that v2e serve is still running.");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = formatApiError(error ?? "Something went wrong. The window of v2e serve has the details.");
  throw new Error(MESSAGE_BY_STATUS[response.status] ?? message);
}

export const fetchJson = async (path, body) => (await fetchApi(path, body)).json();
export const fetchBlob = async (path, body) => (await fetchApi(path, body)).blob();

// Resolves to the value of the button that closed the dialog.
export function showDialog(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const getThumbnailUrl = (sighting) => `api/sightings/${sighting.id}/thumbnail`;
export const getCameraName = (sighting) => sighting.camera ?? "No camera named";

// Timestamps are not converted from the server's time zone, which the time filters also use.
const formatTimestamp = (isoTimestamp) => `${isoTimestamp.slice(0, 10)} ${isoTimestamp.slice(11, 19)}`;
export const isTimeEstimated = (sighting) => sighting.time_source === "mtime";
export const formatSightingTime = (sighting, isoTimestamp = sighting.time) =>
  `${formatTimestamp(isoTimestamp)}${isTimeEstimated(sighting) ? " (estimated)" : ""}`;
export const formatCaption = (sighting) => `${getCameraName(sighting)}, ${formatSightingTime(sighting)}`;

// Returns m:ss, or h:mm:ss from one hour on.
export function formatDuration(seconds) {
  const padNumber = (number) => String(number).padStart(2, "0");
  const totalSeconds = Math.floor(seconds);
  const minutes = Math.floor(totalSeconds / 60);
  const prefix = minutes >= 60 ? `${Math.floor(minutes / 60)}:${padNumber(minutes % 60)}` : minutes;
  return `${prefix}:${padNumber(totalSeconds % 60)}`;
}

export function createFigure(sighting) {
  const image = createElement("img", { src: getThumbnailUrl(sighting), alt: "" });
  const caption = createElement("figcaption", {}, getCameraName(sighting), createElement("br"), formatSightingTime(sighting));
  return createElement("figure", {}, image, caption);
}
