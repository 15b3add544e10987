"""The finer rules of the commands, which `--help` prints after their options."""

_PROGRAM = """
A file is replaced only once the new one is complete. SIGKILL or a power cut can leave a hidden
.partial-* file. If the system refuses to replace a file, as Windows does while it is open, the
error names the new one beside it.

Progress goes to standard error: bars on a terminal, and otherwise a line every 15 seconds. A
mistake gets one line, and LOWRANK_DPM_TRACEBACK=1 shows its traceback.
"""

_DETECT = """
Formats. In CSV, a path that a spreadsheet would run as a formula gets ./ in front, and such a label
gets '. In coco, image_id is the file's name if all names are distinct numbers, and otherwise counts
from 1, as category_id does; a record also has file_name, label, confidence and any frame. In
coco-dataset, file_name is the path below the folder that holds all the images, as CVAT needs, and
path leads to the image from the file. That format, voc and labelme take only image files, and round
boxes to pixels. In yolo, a video's labels go in NAME.frames/, the hidden file .sources records each
label's input, and one image's lines can go to standard output.

Copies. JPEG, PNG, GIF and animations keep their format, a document of several pages becomes a TIFF,
and other images become JPEG, or PNG if they have transparency. A video becomes H.264 in MP4, with
sound only if it is blurred. It keeps each frame's time and the first frame's size, made even. A
second video track is NAME.mp4#track2 in results, and its copy is NAME-track2.mp4. A video's crops
are LABEL/NAME.frames/FRAME-1.jpg, or end in their track_id. A label such as a/b gives the folder
a%2Fb.

Names. Outputs keep their input's path below the folder that was given. If two would meet, all are
named from the folder that they have in common; if only suffixes differ, 1.png gives 1.png.txt. A
name of over 255 bytes is cut, and ends in a digest. Where an earlier run gave a name to another
input, a copy or a crop becomes a-5f3a09c1.jpg, and an annotation goes in a subfolder named after
its image's. Inputs are the same if their content is; for a blurred copy their time of modification
counts too, and for voc and labelme only their path does. The comment in a copy holds 32 bits of a
digest of that, and no path. Earlier copies and crops are not searched again, and crops are never
deleted.

Earlier results are replaced by results of the same files or of more. Otherwise they are first
renamed with their date, as in counts-20260314-093000.csv. The results and copies of a camera, a
stream or a piped video take such a name themselves if theirs is in use. They grow as the run goes,
so they survive a kill or a full disk. If no input can be read, nothing is written.

Drawings and crops would show what --blur hides, so they never go in or below a folder of blurred
copies, nor blurred copies in a folder of theirs. A folder above the output counts if at least half
of its first 20 images were blurred into it.
"""

_SHOW = """
Roots and parts have a bar along each edge direction, as bright as its positive weight. In the cost
of moving a part, dark is cheap. The ranks are those of the cascade's root in each projected plane.
"""

EPILOGS = {"lowrank-dpm": _PROGRAM, "detect": _DETECT, "show": _SHOW}
