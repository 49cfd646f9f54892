#!/bin/sh
exec wattherd cancel "$@"
