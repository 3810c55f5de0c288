// A stage is what the page knows of a scene: its box, up axis, training cameras and subject.

import { FOV_RANGE, axesOf, turn } from "./orbit.js";
import { tourOf } from "./tour.js";
import {
  add, clamp, combine, dot, length, mix, normalise, perpendicular, range, scale, subtract,
} from "./vector.js";

const DEFAULT_FOV = 40;
const WIDEST_FIRST_FOV = 55;
const OVERHANG = 1.2; // of a first view beyond its photo, where a scene with no edge turns to a blur
export const NO_PLACEMENT = { origin: [0, 0, 0], unit: 1 };

const isVector = (value) => value.length === 3 && value.every(Number.isFinite);

// These checks of a file's JSON may throw, which also means no.

export function isCamera({ world_from_camera: pose, width, height, fx, fy }) {
  const isPose = pose.length === 4 && pose.every((row) => row.filter(Number.isFinite).length === 4);
  return isPose && [width, height, fx, fy].every((value) => value > 0);
}

const isSubject = ({ centre, size, axes }) => [centre, size, axes[0], axes[1], axes[2]].every(isVector);
const isPlacement = ({ origin, unit }) => isVector(origin) && Number.isFinite(unit) && unit > 0;

export const isCapture = ({ cameras, subject, placement }) =>
  cameras.every(isCamera) && (!subject || isSubject(subject)) && (!placement || isPlacement(placement));

export const isSceneInfo = ({ bounds, up, ...capture }) =>
  [bounds.low, bounds.high, up].every(isVector) && length(up) > 0 && isCapture(capture);

/** From a SceneInfo as Python writes it. */
export function stageOf({ bounds: { low, high, unbounded }, up, cameras, subject, placement }) {
  const stage = {
    low,
    high,
    centre: mix(low, high, 0.5),
    radius: length(subtract(high, low)) / 2,
    isUnbounded: Boolean(unbounded),
    up: normalise(up),
    subject: subject ?? null,
    placement: placement ?? NO_PLACEMENT,
    cameras: cameras.map(({ world_from_camera: pose, width, height, fx, fy }) => {
      const column = (index) => pose.slice(0, 3).map((row) => row[index]);
      const halfSpan = [width / fx / 2, height / fy / 2];
      return { eye: column(3), axes: [0, 1, 2].map(column), halfSpan };
    }),
  };
  return { ...stage, tour: tourOf(stage) };
}

/** The eight corners of a box. Bit k of a corner's number says whether it is high on axis k. */
export const cornersOf = ({ low, high, axes }) =>
  range(8).map((bits) => combine(axes, range(3).map((axis) => ((bits >> axis) & 1 ? high : low)[axis])));

export function subjectBox({ centre, size, axes }) {
  const middle = axes.map((axis) => dot(axis, centre));
  return { low: subtract(middle, scale(size, 0.5)), high: add(middle, scale(size, 0.5)), axes };
}

export const pivotOf = ({ subject, centre }) => subject?.centre ?? centre;
const fovOf = (halfSpan) => clamp((Math.atan(halfSpan) * 360) / Math.PI, ...FOV_RANGE);

/** Stand where a training camera stood, and turn about what it saw. */
export function orbitFrom({ eye, axes, halfSpan }, stage) {
  const { radius, up, tour, subject } = stage;
  const ahead = dot(subtract(pivotOf(stage), eye), axes[2]);
  const distance = tour ? radius / 10 : Math.max(ahead, radius / (subject ? 20 : 4));
  const shorterSide = innerWidth < innerHeight ? 0 : 1;
  return { eye, target: add(eye, scale(axes[2], distance)), up, fov: fovOf(halfSpan[shorterSide]) };
}

/** Like orbitFrom, but a window of another shape than the photo's shows less, and not more. */
function orbitWithin(camera, stage) {
  const orbit = orbitFrom(camera, stage);
  if (!stage.isUnbounded) return orbit;
  const sides = [innerWidth || 1, innerHeight || 1];
  const halfSpan = Math.min(...sides.map((side, axis) => (camera.halfSpan[axis] * Math.min(...sides)) / side));
  return { ...orbit, fov: Math.min(orbit.fov, fovOf(OVERHANG * halfSpan)) };
}

/** From the photo that best shows the subject's front (as in viewer/poster.py), with the whole subject in the window. */
function subjectOrbit({ cameras, subject, up }) {
  const sight = ({ eye }) => normalise(subtract(subject.centre, eye));
  const merit = (camera) => dot(sight(camera), subject.axes[1]) - Math.abs(dot(sight(camera), up) + 0.35);
  const { eye } = cameras.reduce((best, camera) => (merit(camera) > merit(best) ? camera : best));
  const orbit = { eye, target: subject.centre, up };
  const [right, down, forward] = axesOf(orbit);
  const shorterSide = Math.min(innerWidth, innerHeight) || 1;
  const halfSpan = Math.max(...cornersOf(subjectBox(subject)).flatMap((corner) => {
    const offset = subtract(corner, eye);
    const depth = Math.max(dot(offset, forward), length(offset) / 2);
    return [[right, innerWidth], [down, innerHeight]].map(([axis, side]) =>
      (Math.abs(dot(offset, axis)) / depth) * (shorterSide / (side || 1)));
  }));
  const retreat = Math.max(halfSpan / Math.tan((WIDEST_FIRST_FOV * Math.PI) / 360), 1);
  return { ...orbit, eye: mix(subject.centre, eye, retreat), fov: fovOf(halfSpan / retreat) };
}

export function firstOrbit(stage) {
  const { cameras, centre, radius, up, subject, tour } = stage;
  if (subject && cameras.length) return subjectOrbit(stage);
  if (tour) return orbitWithin(tour[0], stage);
  const isLevel = ({ axes: [, , forward] }) => Math.abs(dot(forward, up) + 0.25) < 0.35;
  if (cameras.length) return orbitWithin(cameras.find(isLevel) ?? cameras[0], stage);
  const isYUp = Math.abs(up[1]) > 0.9;
  const eye = add(centre, scale(isYUp ? [0, 0, 1] : perpendicular(up), (isYUp ? 3.1 : 2.6) * radius));
  const orbit = { eye, target: centre, up, fov: DEFAULT_FOV };
  return isYUp ? turn(orbit, 0.5, 0.25) : turn(orbit, -0.9, 0.45);
}

/** The z-depths over which the depth view spreads its colours. */
export function depthRange(orbit, { centre, radius }) {
  const middle = dot(subtract(centre, orbit.eye), axesOf(orbit)[2]);
  const near = Math.max(middle - 0.65 * radius, 0);
  return [near, Math.max(middle + 0.65 * radius, near + 0.1 * radius)];
}
