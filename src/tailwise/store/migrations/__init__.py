"""All that knows an earlier format. Each is converted as it is opened, and none is ever written."""

FORMER_KINDS = ("memory", "catalogue")  # of the files in which formats 1 and 2 kept what they knew of images
