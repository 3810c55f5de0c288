"""Depths for what could not be matched: plain areas, and things that only one photo shows.

Each such node takes the depth of the known one that is nearest by a path which avoids edges, as in
EpicFlow (Revaud et al. 2015). The ground goes on as a plane, and the sky is far away. A guess that
is too far does little harm, while one that is too near floats in front of other views.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.planes import Plane, supporting_plane
from raykiln.stereo.matching import DepthMap, is_plain
from raykiln.stereo.photos import SmallPhoto

_STEEPEST_GROUND = math.radians(25)
_LEVEL = math.cos(math.radians(30))
_THICKNESS = 0.007
"""Of the typical depth: how far a point of the ground may lie from its plane."""
_SKY_DISTANCE = 8
"""In typical depths beyond the cameras."""
_LEAST_SKY = 0.01
"""Of a photo."""
_STEP_COST = 3.0
"""A step from node to node costs this, plus the change of colour in grey levels."""
_SKY_REACH = 25
_BIAS = 3
_MOST_POINTS = 20_000


class Setting(NamedTuple):
    """What lies round the matched surfaces."""

    up: np.ndarray
    ground: Plane | None
    thickness: float
    centre: np.ndarray
    radius: float
    """Of the sphere on which the sky lies."""


def find_setting(maps: Sequence[DepthMap], bounds: Bounds, up: Vector) -> Setting:
    depths = 1 / np.concatenate([own.inverse_depths[own.known] for own in maps])
    typical = float(np.median(depths)) if len(depths) else bounds.radius
    eyes = np.array([own.photo.camera.position for own in maps])
    centre = eyes.mean(0)
    zenith = np.array(up) / np.linalg.norm(up)
    thickness = _THICKNESS * typical
    low = np.concatenate([_possible_ground(own, zenith, 2 * typical) for own in maps])
    low = low[:: len(low) // _MOST_POINTS + 1]
    ground = supporting_plane(low, np.ones(len(low)), eyes, zenith, _STEEPEST_GROUND, thickness)
    radius = 2 * np.linalg.norm(eyes - centre, axis=1).max() + _SKY_DISTANCE * typical
    return Setting(ground.normal if ground else zenith, ground, thickness, centre, float(radius))


def _possible_ground(own: DepthMap, up: np.ndarray, farthest: float) -> np.ndarray:
    """The points that face up, and the lowest in each column. A slice of a wall is no ground."""
    up_here = up @ own.photo.camera.world_from_camera[:3, :3]
    faces_up = -(own.planes @ up_here) > _LEVEL * np.linalg.norm(own.planes, axis=2)
    is_lowest = own.known[::-1].cumsum(0)[::-1] == 1
    chosen = own.known & (faces_up | is_lowest) & (own.inverse_depths > 1 / farthest)
    return own._replace(known=chosen).known_points()


def filled(own: DepthMap, setting: Setting) -> DepthMap:
    """With a plane for every node. The sky's planes are zero, which is infinitely far."""
    photo = own.photo
    rotation = photo.camera.world_from_camera[:3, :3]
    graph = _graph(photo)
    # The sky goes on, over nodes whose patches touch the skyline, as far as its colour does.
    sky = _nearest(graph, _sky(photo, setting.up @ rotation))[0] < _SKY_REACH
    own = own._replace(known=own.known & ~sky, sky=sky)
    ground = np.zeros(3)
    on_ground = np.zeros_like(sky)
    if setting.ground and (height := setting.ground.heights(photo.camera.position)) > 0:
        ground = -(setting.ground.normal @ rotation) / height
        on_ground[own.known] = setting.ground.heights(own.known_points()) < 3 * setting.thickness

    to_sky, _ = _nearest(graph, sky)
    to_ground, _ = _nearest(graph, on_ground)
    to_thing, things = _nearest(graph, own.known & ~on_ground)
    to_ground[photo.node_rays @ ground < 1 / setting.radius] = np.inf
    planes = np.zeros_like(own.planes)
    # Patches on a thing's outline give its depth to what lies just behind, which must not spread.
    is_thing = to_thing < np.minimum(_BIAS * to_sky, to_ground / _BIAS)
    planes[is_thing, 2] = own.inverse_depths.flat[things[is_thing]]
    is_buried = np.einsum("ijk,ijk->ij", ground - planes, photo.node_rays) > 0
    planes[is_buried & ~sky] = ground
    planes[own.known] = own.planes[own.known]
    return own._replace(planes=planes)


def _sky(photo: SmallPhoto, up: np.ndarray) -> np.ndarray:
    """The nodes of large, plain, white or blue areas that run from the horizon out of the photo."""
    blues = photo.at_nodes(photo.colours)[..., 2]
    labels, _ = ndimage.label(
        is_plain(photo) & (photo.node_rays @ up > 0) & (blues >= np.median(blues))
    )
    at_rim = np.unique(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    large = np.bincount(labels.ravel())[at_rim] > _LEAST_SKY * labels.size
    return np.isin(labels, at_rim[large & (at_rim > 0)])


def _graph(photo: SmallPhoto) -> csr_array:
    """The cost of a step between neighbouring nodes, which are numbered row by row."""
    colours = photo.at_nodes(photo.colours)
    numbers = np.arange(colours.size // 3).reshape(colours.shape[:2])
    starts = np.concatenate([numbers[:, :-1].ravel(), numbers[:-1].ravel()])
    ends = np.concatenate([numbers[:, 1:].ravel(), numbers[1:].ravel()])
    colours = colours.reshape(-1, 3)
    costs = _STEP_COST + np.abs(colours[starts] - colours[ends]).max(1)
    return csr_array((costs, (starts, ends)), shape=(numbers.size, numbers.size))


def _nearest(graph: csr_array, is_source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the distance to the nearest source, and that source's number."""
    distances, _, sources = dijkstra(
        graph, False, np.flatnonzero(is_source), return_predecessors=True, min_only=True
    )
    return distances.reshape(is_source.shape), sources.reshape(is_source.shape)
