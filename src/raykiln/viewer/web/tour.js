// A tour leads along the photos of a scene that has no one subject, such as a street or a room.
// It is a list of training cameras, and a *place* on it counts those.

import { add, cross, dot, length, normalise, range, scale, subtract } from "./vector.js";

const MOST_STOPS = 24;
const IN_SIGHT = Math.cos(0.7);
const PLACE_STEP = 0.02;

const mean = (vectors) => scale(vectors.reduce(add), 1 / vectors.length);
const forwardOf = ({ axes }) => axes[2];

/** Whether the cameras were carried forwards, and not sideways past something. */
function isWalk(cameras, up) {
  const heading = mean(cameras.map(forwardOf));
  const extentAlong = (axis) => {
    const places = cameras.map(({ eye }) => dot(eye, axis));
    return Math.max(...places) - Math.min(...places);
  };
  return length(heading) > 0.7 && extentAlong(heading) > 1.5 * extentAlong(cross(heading, up));
}

function mostLookAt(cameras, point) {
  const sees = (camera) => dot(normalise(subtract(point, camera.eye)), forwardOf(camera)) > IN_SIGHT;
  return cameras.filter(sees).length > cameras.length / 2;
}

/** Reverse parts of an open route for as long as that shortens it (2-opt). */
function shortened(stops) {
  const middle = mean(stops.map(({ eye }) => eye));
  const spread = Math.max(...stops.map(({ eye }) => length(subtract(eye, middle))), 1e-12);
  const leg = (a, b) => a && b
    ? 4 * length(subtract(a.eye, b.eye)) / spread + length(subtract(forwardOf(a), forwardOf(b)))
    : 0;
  const route = [...stops];
  for (let hasChanged = true; hasChanged; ) {
    hasChanged = false;
    for (let first = 0; first < route.length; first++) {
      for (let last = first + 1; last < route.length; last++) {
        const [before, after] = [route[first - 1], route[last + 1]];
        const now = leg(before, route[first]) + leg(route[last], after);
        if (!(leg(before, route[last]) + leg(route[first], after) < now - 1e-6)) continue;
        route.splice(first, last + 1 - first, ...route.slice(first, last + 1).reverse());
        hasChanged = true;
      }
    }
  }
  return route;
}

/** Null for a scene that is better seen by going round it. */
export function tourOf({ cameras, subject, centre, up }) {
  if (subject || cameras.length < 3) return null;
  if (!isWalk(cameras, up) && mostLookAt(cameras, centre)) return null;
  const count = Math.min(cameras.length, MOST_STOPS);
  const route = shortened(range(count).map((stop) => cameras[Math.round((stop * (cameras.length - 1)) / (count - 1))]));
  const advances = route.slice(1).map(({ eye }, at) => dot(subtract(eye, route[at].eye), forwardOf(route[at])));
  return advances.reduce((a, b) => a + b) < 0 ? route.reverse() : route;
}

/** {eye, forward} on a quadratic B-spline, which smooths the photos' shake. It is exact at the ends. */
export function poseAlong(tour, place) {
  const nearest = Math.round(place);
  const offset = place - nearest;
  const weights = [(0.5 - offset) ** 2 / 2, 0.75 - offset ** 2, (0.5 + offset) ** 2 / 2];
  function blend(valueOf) {
    const own = valueOf(tour[nearest]);
    const neighbour = (side) => tour[nearest + side]
      ? valueOf(tour[nearest + side])
      : subtract(scale(own, 2), valueOf(tour[nearest - side]));
    return [neighbour(-1), own, neighbour(1)].map((value, at) => scale(value, weights[at])).reduce(add);
  }
  return { eye: blend(({ eye }) => eye), forward: normalise(blend(forwardOf)) };
}

/** The place that is nearest to a point. */
export function placeOn(tour, point) {
  const places = range(Math.round((tour.length - 1) / PLACE_STEP) + 1).map((step) => step * PLACE_STEP);
  const gaps = places.map((place) => length(subtract(poseAlong(tour, place).eye, point)));
  return places[gaps.indexOf(Math.min(...gaps))];
}
