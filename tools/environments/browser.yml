# The browser in which the tests open the pages of `baton inspect` and `baton report`.
channels:
  - conda-forge
dependencies:
  - firefox=157.0
  - geckodriver=0.37.1
  - gtk3=3
  - alsa-lib=1
  - dbus=1
