// The part of the shader that takes a camera's ray into the tree's own space: the world, or NDC.
//
// Each declares `Ray rayOf(vec3 direction)`; `toTree` and `toWorld`, which convert a distance along
// the ray; and `pixelWidth`, in the unit cube. Distances in the tree are in its space's own units.

const WORLD = `
struct Ray { vec3 origin; vec3 direction; vec3 view; };
uniform vec3 eye; // in the unit cube

Ray rayOf(vec3 direction) { return Ray(eye, direction, direction); }
float toTree(Ray ray, float distance) { return distance; }
float toWorld(Ray ray, float distance) { return distance; }
float pixelWidth(float fromEye) { return max(fromEye, STEP) / focal; }`;

// It follows Ndc.warp in geometry/ndc.py.
const NDC = `
struct Ray { vec3 origin; vec3 direction; vec3 view; float start; float speed; float recession; };
const float FARTHEST = 1e4;
uniform vec3 eye; // in local space
uniform mat3 localFromWorld;
uniform vec2 gains;
uniform float near;
uniform vec3 offset; // of the unit cube

Ray rayOf(vec3 direction) {
  vec3 view = localFromWorld * direction;
  float start = eye.z > -1.0 ? (eye.z + 1.0) / max(-view.z, 1e-12) : 0.0;
  bool arrives = start < FARTHEST;
  start = arrives ? start : 0.0;
  float disparity = 1.0 / max(-eye.z, 1.0);
  vec2 place = (eye.xy + start * view.xy) * disparity;
  vec3 origin = vec3(gains * place, arrives ? 1.0 - 2.0 * disparity : -1e6);
  vec3 heading = vec3(gains * (view.xy + place * view.z), -2.0 * disparity * view.z);
  float perUnit = disparity / near;
  return Ray(origin * scale + offset, normalize(heading), view, start * near, length(heading) * perUnit, -view.z * perUnit);
}

// A ray that comes back towards the camera runs off to infinity in NDC.
float toTree(Ray ray, float distance) {
  float beyond = clamp(distance - ray.start, 0.0, 1e3 * FARTHEST * near);
  return beyond * ray.speed / max(1.0 + beyond * ray.recession, 1e-6);
}

float toWorld(Ray ray, float distance) {
  return ray.start + distance / max(ray.speed - distance * ray.recession, ray.speed / FARTHEST);
}

float pixelWidth(float fromEye) { return gains.x * scale.x / focal; }`;

export const spaceSource = ({ ndc }) => (ndc ? NDC : WORLD);
