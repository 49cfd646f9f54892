# The bus for the stand-in of logind. This package holds only the program, and starts nothing.
need_packages dbus-daemon systemd
