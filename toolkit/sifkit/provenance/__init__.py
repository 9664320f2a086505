"""Say what an image holds, and check that it is what it says: inspect, verify, reproduce, cite."""
