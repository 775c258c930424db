// The timeline: one lane per camera, with one bar per sighting.

import { $, createElement, formatCaption, formatSightingTime, getCameraName } from "./common.js";

const ROW_HEIGHT = 28; // pixels
const MAX_ROWS_PER_LANE = 4;
const MIN_BAR_WIDTH = 0.04; // a fraction of the time range

// `positives` are the sightings that the operator confirmed, which a new search excludes from `hits`.
export function renderTimeline(hits, positives, getClassName, onSelect) {
  const sightings = [...positives.filter(({ id }) => !hits.some((hit) => hit.id === id)), ...hits];
  const timeline = $("#timeline");
  timeline.hidden = !sightings.length;
  if (!sightings.length) return;
  const bars = sightings.map((sighting) => ({
    sighting,
    hitIndex: hits.indexOf(sighting),
    startMs: Date.parse(sighting.time),
    endMs: Date.parse(sighting.until),
  }));
  const earliest = bars.reduce((a, b) => (b.startMs < a.startMs ? b : a));
  const latest = bars.reduce((a, b) => (b.endMs > a.endMs ? b : a));
  const rangeMs = Math.max(latest.endMs - earliest.startMs, 1);

  function createLane(camera) {
    const lane = createElement("div", { className: "lane" });
    const rows = []; // the occupied [start, end] intervals of each row
    for (const { sighting, hitIndex, startMs, endMs } of bars.filter((bar) => getCameraName(bar.sighting) === camera)) {
      const width = Math.max((endMs - startMs) / rangeMs, MIN_BAR_WIDTH);
      const left = Math.min((startMs - earliest.startMs) / rangeMs, 1 - width);
      let rowIndex = rows.findIndex((intervals) => intervals.every(([start, end]) => left >= end || left + width <= start));
      if (rowIndex < 0) {
        if (rows.length < MAX_ROWS_PER_LANE) rows.push([]);
        rowIndex = rows.length - 1;
      }
      rows[rowIndex].push([left, left + width]);
      const properties = {
        className: getClassName(sighting),
        title: formatCaption(sighting),
        tabIndex: -1, // the result list already has a tab stop for each sighting
        onclick: () => onSelect(sighting),
      };
      const button = createElement("button", properties, hitIndex < 0 ? "✓" : hitIndex + 1);
      Object.assign(button.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${2 + rowIndex * ROW_HEIGHT}px` });
      lane.prepend(button); // better hits are drawn on top
    }
    lane.style.height = `${rows.length * ROW_HEIGHT}px`;
    return lane;
  }

  const cameras = [...new Set(sightings.map(getCameraName))].sort();
  const labelsAndLanes = cameras.flatMap((camera) => [createElement("b", { title: camera }, camera), createLane(camera)]);
  const axisTexts = [formatSightingTime(earliest.sighting), formatSightingTime(latest.sighting, latest.sighting.until)];
  const axisLabels = axisTexts.map((text) => createElement("span", {}, text));
  timeline.replaceChildren(...labelsAndLanes, createElement("div", { className: "axis" }, ...axisLabels));
}
