"""Running a converted model beside its source."""
