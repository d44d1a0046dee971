"""Estimates the size of vehicles in a stereo pair, in metres. Prints a CSV row for each.

A dimension is empty, and listed under `unseen`, if that side faces away or is partly occluded.

Example: cusvm-plates measure left.png right.png --calibration calib.txt --box 263 182 470 318
"""

import argparse
from dataclasses import astuple

from cusvm_plates.cli._messages import print_error
from cusvm_plates.files import format_csv_row
from cusvm_plates.vehicles import METRES_PER_UNIT, VIEWS, StereoPair, StereoRig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("left", metavar="LEFT")
    add("right", metavar="RIGHT")
    add(
        "--calibration",
        nargs="+",
        required=True,
        metavar="FILE",
        help="calibration files in KITTI or OpenCV format",
    )
    add(
        "--unit",
        choices=METRES_PER_UNIT,
        default="m",
        help="length unit of the calibration (default m)",
    )
    add(
        "--box",
        action="append",
        dest="vehicles",
        nargs=4,
        type=float,
        metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"),
        help="bounding box of a vehicle in the left image; repeat for each vehicle",
    )
    add(
        "--mask",
        action="append",
        dest="vehicles",
        metavar="IMAGE",
        help="mask of a vehicle, instead of --box",
    )
    add(
        "--view",
        choices=VIEWS,
        default="auto",
        help="side of the vehicle that faces the cameras (default auto)",
    )


def run_command(options: argparse.Namespace) -> int:
    if not options.vehicles:
        raise ValueError("Specify --box or --mask for each vehicle.")
    rig = StereoRig.load(*options.calibration, unit=options.unit)
    pair, exit_status = StereoPair(options.left, options.right, rig), 0
    print("vehicle,length_m,width_m,height_m,distance_m,unseen")
    for vehicle_id, vehicle in enumerate(options.vehicles, 1):
        try:
            size = pair.measure(vehicle, options.view)
        except (ValueError, OSError) as error:
            print_error(f"vehicle {vehicle_id}: {error}")
            exit_status = 1
        else:
            print(format_csv_row([vehicle_id, *astuple(size), " ".join(size.unseen)]))
    return exit_status
