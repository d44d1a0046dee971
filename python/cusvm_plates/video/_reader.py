"""VideoReader, the pipeline from video frames to vehicle records."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.files import PathLike, check_output_paths
from cusvm_plates.hardware import get_thread_count
from cusvm_plates.plates import DEFAULT_THRESHOLD, PlateReader, parallel_map
from cusvm_plates.vehicles import TypeClassifier, VehicleImageClassifier
from cusvm_plates.video._annotation import FrameAnnotator
from cusvm_plates.video._association import FinishedVehicle, PlateVehicleAssociator
from cusvm_plates.video._motion import MIN_SIZE, Scene, scenes, stretch
from cusvm_plates.video._records import VehicleRecord
from cusvm_plates.video._roi_scheduler import Reading, Roi, read_plates_in_rois, schedule_rois
from cusvm_plates.video._snapshots import SnapshotWriter
from cusvm_plates.video._verdicts import judge_for, type_of
from cusvm_plates.video.io import Frame, Source, SourceLike, get_container_format, open_video_writer

MIN_READING_CONFIDENCE = 0.02  # Readings below this confidence do not vote.
MAX_READER_THREADS = 3  # The tracker cannot keep more plate-reading threads busy.
# Readings affect the ROI schedule this many frames later, which exceeds the lookahead of the reader
# threads. The records therefore do not depend on the number of threads.
FEEDBACK_DELAY_FRAMES = 2 * MAX_READER_THREADS + 1


@set_module("cusvm_plates")
class VideoReader:
    """Produces one record for each vehicle that passes a fixed camera.

    Parameters
    ----------
    reader : PlateReader, default=None
        Reads the plates. Its threshold is the minimum confidence of a plate after voting.
    types : VehicleImageClassifier or VehicleTypeClassifier, default=None
        Predicts the vehicle type. None selects the packaged image classifier. The packaged one also
        distinguishes vehicles from other moving objects, unless `types` is an image classifier with
        a class "none".
    min_size : float, default=0.04
        The minimum size of a vehicle whose plate is not read, as a fraction of the frame's longer
        side. The size is the square root of the largest area that the vehicle's box reaches.
    region : (left, top, right, bottom), default=None
        The part of each frame to process, in pixels.

    Examples
    --------
    >>> from cusvm_plates import VideoReader, generate_traffic
    >>> frames = generate_traffic(["京A12345", None])  # or a path, a camera index or a URL
    >>> [record.plate for record in VideoReader().read(frames)]
    ['京A12345', None]
    """

    def __init__(
        self,
        reader: PlateReader | None = None,
        types: TypeClassifier | None = None,
        *,
        min_size: float = MIN_SIZE,
        region: Sequence[int] | None = None,
    ) -> None:
        if not 0 <= min_size <= 1:
            raise ValueError(f"min_size must be a fraction between 0 and 1; got {min_size!r}.")
        if region is not None and (len(region) != 4 or min(region) < 0):
            raise ValueError(
                f"region must be a non-negative (left, top, right, bottom); got {region!r}."
            )
        self.threshold = reader.threshold if reader else DEFAULT_THRESHOLD
        self.reader = copy.copy(reader) if reader else PlateReader()
        self.reader.threshold = MIN_READING_CONFIDENCE
        self.types = types or VehicleImageClassifier.load()
        self._judge = judge_for(self.types)
        self.min_size, self.region = min_size, region

    def read(
        self,
        source: SourceLike | Source,
        *,
        fps: float | None = None,
        annotate: PathLike | None = None,
        snapshots: PathLike | None = None,
        certificate: PathLike | None = None,
    ) -> Generator[VehicleRecord, None, None]:
        """Yield the record of each vehicle when it leaves.

        `source` is a file, a camera index, a URL, or an iterable of BGR frames. `fps` overrides the
        source's frame rate, which is 25 for an iterable. `annotate` is the path of an annotated
        video to write, and `snapshots` is a directory for the crops of each vehicle and its plate.
        `certificate` is a PEM file to trust for a TLS URL, instead of the system's certificates.
        """
        source = source if isinstance(source, Source) else Source(source, fps, certificate)
        if annotate:
            get_container_format(annotate)
            check_output_paths([annotate], [source.path])
        return self._generate_records(
            source, annotate, SnapshotWriter(snapshots) if snapshots else None
        )

    def _generate_records(
        self, source: Source, annotate: PathLike | None, snapshots: SnapshotWriter | None
    ) -> Generator[VehicleRecord, None, None]:
        source.wait_until_open()
        writer = open_video_writer(annotate, source.fps) if annotate else contextlib.nullcontext()
        with writer as write, contextlib.closing(source):
            for vehicle_id, (vehicle, aspect) in enumerate(self._track_vehicles(source, write), 1):
                record = self._build_record(vehicle_id, vehicle, aspect, source.start_time)
                if snapshots:
                    vehicle_path, plate_path = snapshots.save_crops(
                        vehicle.best_view.picture, vehicle.plate_crop
                    )
                    record = replace(record, snapshot=vehicle_path, plate_snapshot=plate_path)
                yield record

    def _track_vehicles(
        self, source: Source, write: Callable[[np.ndarray, float], None] | None
    ) -> Iterator[tuple[FinishedVehicle, float]]:
        """Yield each vehicle that has left, with the pixel aspect ratio of the source."""

        def read_plates(job: tuple[Scene, list[Roi]]) -> tuple[Scene, list[Reading]]:
            scene, rois = job
            return scene, read_plates_in_rois(self.reader, scene.frame.image, rois)

        associator, aspect = PlateVehicleAssociator(self.reader, self.threshold), 1.0
        annotator = FrameAnnotator(self.types, associator)
        converged_ids_queue = deque(set[int]() for _ in range(FEEDBACK_DELAY_FRAMES))
        jobs = schedule_rois(
            scenes(map(self._crop_to_region, source), self._judge, self.min_size),
            converged_ids_queue,
        )
        reader_thread_count = min(get_thread_count(self.reader.n_jobs), MAX_READER_THREADS)
        for scene, readings in parallel_map(read_plates, jobs, reader_thread_count):
            aspect = scene.frame.aspect
            yield from ((vehicle, aspect) for vehicle in associator.update(scene, readings))
            converged_ids_queue.append(associator.converged_track_ids)
            if write:
                write(annotator(scene), scene.frame.time)
        yield from ((vehicle, aspect) for vehicle in associator.close())

    def _crop_to_region(self, frame: Frame) -> Frame:
        left, top, right, bottom = self.region or (0, 0, None, None)
        image = frame.image[top:bottom, left:right]
        if image.size == 0:
            size = "{1} x {0}".format(*frame.image.shape)
            raise ValueError(
                f"region={tuple(self.region or ())} contains no pixel of the {size} frame."
            )
        return frame._replace(image=image)

    def _build_record(
        self, vehicle_id: int, vehicle: FinishedVehicle, aspect: float, start_time: float | None
    ) -> VehicleRecord:
        first_seen, last_seen, best_view, views, voter, _ = vehicle
        clock = (
            datetime.fromtimestamp(start_time + first_seen.time).astimezone()
            if start_time
            else None
        )
        corners = best_view.box.reshape(2, 2) / stretch(aspect) + (self.region or (0, 0))[:2]
        return VehicleRecord(
            vehicle=vehicle_id,
            entered=round(first_seen.time, 3),
            left=round(last_seen.time, 3),
            plate=voter.text if voter else None,
            confidence=round(voter.confidence, 4) if voter else None,
            type=type_of(self.types, views),
            colour=voter.colour if voter else None,
            readings=voter.reading_count if voter else 0,
            first_frame=first_seen.frame_id,
            last_frame=last_seen.frame_id,
            clock=clock.isoformat(timespec="milliseconds") if clock else None,
            best_frame=best_view.frame,
            box=tuple(map(round, corners.ravel().tolist())),
        )
