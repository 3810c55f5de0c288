// The directions from which photos were taken. A scene looks poor from others, so by default the
// orbit keeps to these. Azimuth goes round the up axis, and elevation grows as one looks down.

import { axesOf, distanceOf, shift, turn, zoom } from "./orbit.js";
import { pivotOf } from "./stage.js";
import { placeOn, poseAlong } from "./tour.js";
import { add, clamp, cross, dot, length, normalise, perpendicular, subtract } from "./vector.js";

const MARGIN = 0.17; // radians
const WIDEST_BRIDGED_GAP = 1.75;
const DISTANCE_MARGIN = 1.6;
const STOPS_PER_DOUBLING = 1.5; // of a zoom, on a tour
const TURN = 2 * Math.PI;

const wrap = (angle) => angle - TURN * Math.round(angle / TURN);
const elevationOf = (forward, up) => -Math.asin(clamp(dot(forward, up), -1, 1));

function azimuthOf(forward, up) {
  const zero = perpendicular(up);
  return Math.atan2(dot(forward, cross(up, zero)), dot(forward, zero));
}

/** The arc that holds all the azimuths, as its middle and half its width. */
function arcOf(azimuths) {
  const sorted = [...azimuths].sort((a, b) => a - b);
  const gaps = sorted.map((azimuth, at) => (sorted[at + 1] ?? sorted[0] + TURN) - azimuth);
  const widest = Math.max(...gaps);
  if (widest < WIDEST_BRIDGED_GAP) return { middle: 0, halfWidth: Infinity };
  const middle = sorted[gaps.indexOf(widest)] + widest / 2 + Math.PI;
  return { middle, halfWidth: (TURN - widest) / 2 + MARGIN };
}

/** Null where too few cameras are known. */
export function coverageOf(stage) {
  const { cameras, subject, up } = stage;
  if (cameras.length < 3) return null;
  const offsets = cameras.map(({ eye }) => subtract(pivotOf(stage), eye));
  const sights = subject ? offsets.map(normalise) : cameras.map(({ axes }) => axes[2]);
  const elevations = sights.map((sight) => elevationOf(sight, up));
  return {
    up,
    arc: arcOf(sights.map((sight) => azimuthOf(sight, up))),
    elevations: [Math.min(...elevations) - MARGIN, Math.max(...elevations) + MARGIN],
    farthest: DISTANCE_MARGIN * Math.max(...offsets.map(length)),
  };
}

/** As much of `change` as keeps `value` in its limits, or at least takes it no further out. */
const allowed = (value, change, low, high) =>
  clamp(value + change, Math.min(low, value), Math.max(high, value)) - value;

/** The part of a yaw that stays within `coverage`, which may be null. */
export function allowedYaw(orbit, yaw, coverage) {
  if (!coverage) return yaw;
  const { middle, halfWidth } = coverage.arc;
  return allowed(wrap(azimuthOf(axesOf(orbit)[2], coverage.up) - middle), yaw, -halfWidth, halfWidth);
}

export function turnWithin(orbit, yaw, pitch, coverage) {
  if (!coverage) return turn(orbit, yaw, pitch);
  const elevation = elevationOf(axesOf(orbit)[2], coverage.up);
  return turn(orbit, allowedYaw(orbit, yaw, coverage), allowed(elevation, pitch, ...coverage.elevations));
}

/** Go along the tour, and round its bends, from wherever the camera stands and looks. */
function advance(orbit, tour, stops) {
  const place = placeOn(tour, orbit.eye);
  const [from, to] = [place, clamp(place + stops, 0, tour.length - 1)].map((each) => poseAlong(tour, each));
  const turned = turn(orbit, azimuthOf(to.forward, orbit.up) - azimuthOf(from.forward, orbit.up), 0);
  return shift(turned, add(subtract(orbit.eye, turned.eye), subtract(to.eye, from.eye)));
}

export function zoomWithin(orbit, factor, { radius, tour }, coverage) {
  if (coverage && tour) return advance(orbit, tour, -STOPS_PER_DOUBLING * Math.log2(factor));
  const most = coverage ? Math.max(coverage.farthest / distanceOf(orbit), 1) : Infinity;
  return zoom(orbit, Math.min(factor, most), radius);
}
