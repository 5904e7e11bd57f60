import sys

from caffe_siamese_tools.cli import main

sys.exit(main())
