// Finds the splats that a picture needs, and sorts them by depth, in a worker.

/** The worker's whole program. It is sent as text, so it can use nothing else from this file. */
function work() {
  const DIGIT_BITS = 11;
  const DIGIT_MASK = (1 << DIGIT_BITS) - 1;
  const REACH = 3.33; // standard deviations, beyond which alpha is under 1/255
  const DILATION_REACH = 2; // pixels
  const GOLDEN_RATIO = 0x9e3779b9; // its multiples spread evenly over 32 bits
  let spheres, keys, spareKeys, spareOrder;

  /** The rows of `matrix` are [x, y, z, 1] weights. This gives one row's value at a splat. */
  const apply = (matrix, row, at) => matrix[4 * row] * spheres[at] +
    matrix[4 * row + 1] * spheres[at + 1] + matrix[4 * row + 2] * spheres[at + 2] + matrix[4 * row + 3];

  /** `crop` maps the box to the unit cube. */
  function isInside(crop, at) {
    for (let axis = 0; axis < 3; axis++) {
      if (Math.abs(apply(crop, axis, at) - 0.5) > 0.5) return false;
    }
    return true;
  }

  /** Lists the visible splats in `order`, with their depths in `keys`. Gives their number. */
  function select({ cameraFromFile, focal, centre, size, tangentLimit, near, crop, thinning }, order) {
    const depths = new Float32Array(keys.buffer);
    const reachPerSigma = REACH * Math.hypot(1, Math.max(...tangentLimit));
    let count = 0;
    for (let index = 0, at = 0; at < spheres.length; index++, at += 4) {
      const depth = apply(cameraFromFile, 2, at);
      if (depth <= near) continue;
      const magnification = focal / depth;
      const sigma = spheres[at + 3] * magnification;
      // The shader enlarges the small splats that are kept, to cover what all of them did.
      const lot = (Math.imul(index, GOLDEN_RATIO) >>> 0) / 2 ** 32;
      if (sigma * sigma < lot * thinning * thinning) continue;
      const reach = reachPerSigma * Math.max(sigma, thinning) + DILATION_REACH;
      const y = centre[1] + magnification * apply(cameraFromFile, 1, at);
      if (y < -reach || y > size[1] + reach) continue;
      const x = centre[0] + magnification * apply(cameraFromFile, 0, at);
      if (x < -reach || x > size[0] + reach) continue;
      if (crop && !isInside(crop, at)) continue;
      depths[count] = depth;
      order[count++] = index;
    }
    return count;
  }

  /** One pass of a radix sort. The bits of positive floats are in the order of their values. */
  function sortByDigit(shift, count, [fromKeys, fromOrder], [toKeys, toOrder]) {
    const starts = new Uint32Array(DIGIT_MASK + 2);
    for (let at = 0; at < count; at++) starts[((fromKeys[at] >>> shift) & DIGIT_MASK) + 1]++;
    for (let digit = 1; digit <= DIGIT_MASK; digit++) starts[digit] += starts[digit - 1];
    for (let at = 0; at < count; at++) {
      const place = starts[(fromKeys[at] >>> shift) & DIGIT_MASK]++;
      toKeys[place] = fromKeys[at];
      toOrder[place] = fromOrder[at];
    }
  }

  self.onmessage = ({ data }) => {
    if (data.spheres) {
      spheres = data.spheres;
      [keys, spareKeys, spareOrder] = [0, 1, 2].map(() => new Uint32Array(spheres.length / 4));
      return;
    }
    const { view, order } = data;
    const count = select(view, spareOrder);
    const unsorted = [keys, spareOrder];
    const sorted = [spareKeys, order];
    sortByDigit(0, count, unsorted, sorted);
    sortByDigit(DIGIT_BITS, count, sorted, unsorted);
    sortByDigit(2 * DIGIT_BITS, count, unsorted, sorted);
    order.subarray(0, count).reverse();
    self.postMessage({ order, count }, [order.buffer]);
  };
}

export class Sorter {
  #worker;
  #order;
  #failure;

  /** Takes `spheres` for itself. The lists that it gives have room for `capacity` numbers. */
  constructor(spheres, capacity) {
    // From a Blob, since a page that was opened as a file may start no other worker.
    const program = new Blob([`(${work})()`], { type: "text/javascript" });
    this.#worker = new Worker(URL.createObjectURL(program));
    this.#worker.postMessage({ spheres }, [spheres.buffer]);
    this.#order = new Uint32Array(capacity);
    this.#failure = new Promise((_, reject) => {
      this.#worker.onerror = () => reject(new Error("The browser could not sort the splats."));
    });
  }

  /** {order, count}: splats' numbers, the farthest first. One call at a time, which reuses `order`. */
  async sort(view) {
    this.#worker.postMessage({ view, order: this.#order }, [this.#order.buffer]);
    const { data } = await new Promise((resolve, reject) => {
      this.#worker.onmessage = resolve;
      this.#failure.catch(reject);
    });
    this.#order = data.order;
    return data;
  }

  dispose() {
    this.#worker.terminate();
  }
}
