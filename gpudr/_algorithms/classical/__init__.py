"""Classical scaling, exact or from landmarks."""
