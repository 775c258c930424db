// Plays a sighting's videos, one short clip at a time.

import { $, fetchBlob, formatCaption, formatDuration, getThumbnailUrl, showDialog } from "./common.js";

const dialog = $("#player");
const video = $("video", dialog);
const thumbnail = $("img", dialog);
const status = $("#player-status");
let latestRequestId = 0; // the responses to earlier requests are ignored

// Returns the clips that cover a sighting, in order. A sighting from images has none.
function listClips({ segments }, clipSeconds) {
  return segments.flatMap((segment, segmentIndex) => {
    const firstStart = Math.max(0, segment.start - 1);
    const length = Math.max(1, Math.ceil((segment.end - firstStart) / clipSeconds));
    return Array.from({ length }, (_, index) => ({ segment, segmentIndex, start: firstStart + index * clipSeconds }));
  });
}

function describeSource(sighting, clip) {
  const fileName = (clip?.segment ?? sighting).path.split(/[\\/]/).pop();
  const parts = [`Sighting ${sighting.id}`, `in ${fileName}`];
  if (clip) parts.push(`${formatDuration(clip.segment.start)} to ${formatDuration(clip.segment.end)}`);
  if (sighting.segments.length > 1) parts.push(`file ${clip.segmentIndex + 1} of ${sighting.segments.length}`);
  return parts.join(", ");
}

// Resolves when the dialog closes: to a frame's blob if the operator wants to select a person in it, or else to null.
export async function playSighting(sighting, clipSeconds) {
  const clips = listClips(sighting, clipSeconds);
  let clipIndex = 0; // of the clip that was requested last
  let shownClip = null;
  let selectedFrame = null;

  async function loadClip(index) {
    const requestId = ++latestRequestId;
    const clip = clips[index];
    clipIndex = index;
    $("#previous-clip").disabled = index === 0;
    $("#next-clip").disabled = index === clips.length - 1;
    $("#player-source").textContent = describeSource(sighting, clip);
    status.textContent = "Getting the recording…";
    try {
      const content = await fetchBlob(`sightings/${sighting.id}/clip?segment=${clip.segmentIndex}&at=${clip.start}`);
      if (requestId !== latestRequestId) return;
      URL.revokeObjectURL(video.src);
      video.src = URL.createObjectURL(content);
      shownClip = clip;
      video.hidden = false;
      thumbnail.hidden = true;
      $("#select-person").disabled = false;
      status.textContent = `From ${formatDuration(clip.start)} in the recording. The person is in the yellow box.`;
    } catch (error) {
      if (requestId !== latestRequestId) return;
      showThumbnail();
      status.textContent = `${error.message} Here is the image that the gallery kept.`;
    }
  }

  function showThumbnail() {
    video.pause();
    video.hidden = true;
    Object.assign(thumbnail, { hidden: false, src: getThumbnailUrl(sighting) });
    Object.assign($("#select-person"), { hidden: !clips.length, disabled: true });
  }

  $("#player-title").textContent = formatCaption(sighting);
  $("#player-source").textContent = describeSource(sighting, clips[0]);
  showThumbnail();
  status.textContent = "";
  $("#previous-clip").hidden = $("#next-clip").hidden = clips.length < 2;
  $("#previous-clip").onclick = () => loadClip(clipIndex - 1);
  $("#next-clip").onclick = () => loadClip(clipIndex + 1);
  video.onended = () => {
    if (shownClip === clips[clipIndex] && clipIndex < clips.length - 1) loadClip(clipIndex + 1);
  };
  $("#select-person").onclick = async () => {
    video.pause();
    const seconds = Math.min(shownClip.start + video.currentTime, shownClip.segment.end);
    try {
      selectedFrame = await fetchBlob(`sightings/${sighting.id}/frame?segment=${shownClip.segmentIndex}&at=${seconds}`);
      dialog.close();
    } catch (error) {
      status.textContent = error.message;
    }
  };
  if (clips.length) loadClip(0);
  await showDialog(dialog);
  latestRequestId++;
  video.pause();
  return selectedFrame;
}
