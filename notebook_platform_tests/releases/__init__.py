"""Projects that a release wrote must keep working.

In each module, the release's own code writes a project, and the current code then takes it over.
The fixtures are what users have on disk, so when a test fails, mend the reader and not the fixture.
Both versions are driven by their commands alone, so that moving a module changes nothing here.
"""
