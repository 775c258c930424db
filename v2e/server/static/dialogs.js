// The dialogs that compare two sightings, remove a sighting, and save a report.

import { $, createElement, createFigure, fetchApi, fetchBlob, fetchJson, setMessage, showDialog } from "./common.js";

// Returns the decision and its explanation.
function describeComparison(comparison) {
  const { reason, same_person: isSamePerson } = comparison;
  if (comparison.seen_together) return ["Two different people.", "They are in the same frame at the same moment."];
  if (isSamePerson === null) return ["Check by eye.", `The gallery has too few people to decide. ${reason}`];
  if (isSamePerson) {
    return ["They are very similar.", `Only about 1 in 100 pairs of different people is this close on these cameras. ${reason}`];
  }
  return ["They are no more similar than two different people can be.", `That does not rule it out. ${reason}`];
}

function setComparisonText(decision, explanation = "") {
  setMessage("#comparison-decision", decision);
  setMessage("#comparison-explanation", explanation);
}

export async function showComparison(sightings) {
  $("#comparison .figures").replaceChildren(...sightings.map(createFigure));
  setComparisonText("Comparing…");
  const dialogClosed = showDialog($("#comparison"));
  try {
    const comparison = await fetchJson("compare", { ids: sightings.map((sighting) => sighting.id) });
    setComparisonText(...describeComparison(comparison));
  } catch (error) {
    setComparisonText(error.message);
  }
  await dialogClosed;
}

// Resolves to whether the sighting was removed.
export async function confirmAndRemove(sighting) {
  $("#removal .figures").replaceChildren(createFigure(sighting));
  if ((await showDialog($("#removal"))) !== "remove") return false;
  await fetchApi(`sightings/${sighting.id}`, null, "DELETE");
  return true;
}

// Resolves to whether the report was saved.
export async function saveReport(ids) {
  if ((await showDialog($("#report"))) !== "save") return false;
  const report = await fetchBlob("report", { ids, note: $("#note").value });
  createElement("a", { href: URL.createObjectURL(report), download: "sightings.html" }).click();
  return true;
}
