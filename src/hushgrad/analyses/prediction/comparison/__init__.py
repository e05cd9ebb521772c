"""Is joining worth it? The joint model beside what a site can train alone, on its exact rows."""
