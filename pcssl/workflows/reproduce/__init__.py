"""`pcssl reproduce`: from tables to runs, to kept results, and to scores beside the papers'."""
